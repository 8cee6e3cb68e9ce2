//! What the scan of the source catches, and what it lets pass.

use std::fs;

use super::*;

/// Scans a package whose first file is the named module, with the feature `on`.
fn scan_files(files: &[(&str, &str)]) -> Scan {
    let folder = tempfile::tempdir().unwrap();
    for (name, text) in files {
        let path = folder.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }
    let options = [("feature", "on"), ("target_arch", "x86_64")];
    let cfg = Targets::new(options.map(|(name, value)| (name.into(), vec![value.into()])).into());
    scan(folder.path(), &folder.path().join("src/lib.rs"), &[files[0].0.into()], &cfg)
}

fn places(files: &[(&str, &str)]) -> Vec<String> {
    scan_files(files).findings.iter().map(|f| format!("{}:{}", f.file.display(), f.line)).collect()
}

/// Checks the operations that are found when a kernel with this body stands among these items.
#[track_caller]
fn assert_finds(body: &str, items: &str, expected: &[&str]) {
    let source = format!("#[kernel] fn k(x: f64, n: i32) {{ {body}; }}\n{items}");
    syn::parse_file(&source).unwrap();
    let findings = scan_files(&[("src/kernels.rs", &source)]).findings;
    assert_eq!(findings.iter().map(|f| &f.text).collect::<Vec<_>>(), expected, "in {source}");
}

/// The same for the body of an unmarked function that a kernel calls.
#[track_caller]
fn assert_in_function(body: &str, expected: &[&str]) {
    let items = format!(
        "type Real = f32; const LIMIT: f64 = 1.0; struct Gas {{ p: f64, cells: u32 }}
        fn half(x: f64) -> f64 {{ x / 2.0 }}
        fn f<T: Float, U>(x: f64, r: &Real, t: T, w: U, n: i32, v: &[f64], gas: Gas,
            z: Complex<f64>, u: Near<T, 2>) where U: Float {{ {body}; }}"
    );
    assert_finds("f()", &items, expected);
}

#[test]
fn a_finding_names_the_line_the_call_and_the_fix() {
    let source =
        "#[kernel]\nfn wave(x: &f64) -> f64 { shape(*x) }\nfn shape(x: f64) -> f64 {\n x.sin() }";
    assert_eq!(
        scan_files(&[("src/kernels.rs", source)]).findings[0].to_string(),
        "src/kernels.rs:4: `x.sin()` in `shape`, which `wave` reaches\n    \
         mark `shape` with `#[kernweave_device::helper]`, or call `kernweave_device::math::sin`; \
         call another type's method by its path, as in `Complex::sin(z)`"
    );
}

#[test]
fn the_systems_functions_are_caught_as_methods_and_paths() {
    let calls = ["x.sin()", "x.powf(x)", "x.powi(n)", "x.sin_cos()", "x.log(3.0)", "other().exp()"];
    for call in calls {
        assert_in_function(call, &[call]);
    }
    for path in ["f64::ln", "<f32>::cos", "Real::tanh", "f64::max"] {
        assert_in_function(&format!("{path}(x)"), &[path]);
        assert_in_function(&format!("v.iter().map({path})"), &[path]);
    }
    assert_in_function("v.iter().map(|y| y.exp())", &["y.exp()"]);
    assert_in_function("assert!(x.cos() > 0.0, \"{x}\")", &["x.cos()"]);
}

#[test]
fn remainders_and_extrema_of_evident_floats_are_caught() {
    let operands = ["x", "*r", "t", "w", "v[0]", "gas.p", "LIMIT", "half(x)", "u.center()"];
    for left in operands.into_iter().chain(["(n as f32)", "T::of(2.0)", "(-x * x).abs()"]) {
        let remainder = format!("{left} % other()");
        assert_in_function(&remainder, &[&remainder]);
    }
    for call in ["x.max(x)", "other().min(0.0)", "other() % 1f32", "x.rem_euclid(x)"] {
        assert_in_function(call, &[call]);
    }
    assert_in_function("let (mut a, b) = (2.0 * x, n); a %= c; b % c", &["a %= c"]);
    assert_in_function("let a: f32 = other(); a.max(b)", &["a.max(b)"]);
    assert_in_function("for a in v { a.min(b); }", &["a.min(b)"]);
}

#[test]
fn integers_iterators_and_portable_calls_pass() {
    for body in [
        "n % 2 + n.max(1) + n.rem_euclid(3) + (x as i64 % 2).min(0) + gas.cells % 2",
        "x.to_bits() % 2 + v.len() % 2 + f64::MAX_EXP % 2 + Ord::max(n, 1) + i32::min(n, 1)",
        "v.iter().map(|y| y.to_bits()).max(); (0..n).min(); other() % other()",
        "math::sin(x) + libm::sin(x) + kernweave_device::math::max(x, 0.0) + sin(x)",
        "Complex::exp(z) + z.exp() + z.powf(2.0) + (z * 2.0).abs()",
        "x.sqrt() + x.abs() + x.mul_add(x, x) + x.clamp(0.0, 1.0) + x.round()",
        "const { 5.0 % 2.0 }; const C: f64 = 5.0 % 2.0; [0; (5.0 % 2.0) as usize]",
        "debug_assert!(x.max(1.0) > 0.0)",
    ] {
        assert_in_function(body, &[]);
    }
}

#[test]
fn a_shadowed_float_is_not_a_float() {
    for body in [
        "let x = x as i64; x % 2",
        "let x = other(); x % 2",
        "for x in 0..n { x % 2; }",
        "(0..n).map(|x| x % 2)",
        "match other() { Some(x) => x % 2, _ => 0 }",
        "if let Some(x) = other() { x % 2; }",
        "while let Some(x) = other() { x % 2; }",
        "{ let n = x; } n % 2",
    ] {
        assert_in_function(body, &[]);
    }
    assert_in_function("{ let x = n; } x % 2.0", &["x % 2.0"]);
}

#[test]
fn marked_and_const_functions_pass() {
    for items in [
        "#[helper] fn f(x: f64) { x.sin(); fn g(x: f64) { x % x; } g(x) }",
        "#[kernweave_device::kernel] fn f(x: f64) { x.sin(); assert!(x.max(x) > 0.0) }",
        "#[cfg_attr(feature = \"on\", helper)] fn f(x: f64) { x.sin(); }",
        "#[same] fn f(x: f64) { x.sin(); } use kernweave_device::helper as same;",
        "#[helper] mod m { pub fn f(x: f64) { x.sin(); } } use m::f;",
        "fn f() { S.g(1.0) } struct S; #[helper] impl S { fn g(self, x: f64) { x.sin(); } }",
        "fn f() { S.g(1.0) } struct S; impl A for S {}
         #[helper] trait A { fn g(self, x: f64) { x.sin(); } }",
        "const fn f(x: f64) -> f64 { x.max(x % 2.0) }",
    ] {
        assert_finds("f(x); x.sin(); x % x", items, &[]);
    }
}

#[test]
fn calls_are_followed_through_functions_modules_and_imports() {
    let module = "mod m { pub fn f(x: f64) { f(x); super::g(x) } } fn g(x: f64) { x.sin(); }";
    for call in ["m::f(x)", "crate::kernels::m::f(x)", "use m::*; f(x)", "use m::f as h; o.map(h)"]
    {
        assert_finds(call, module, &["x.sin()"]);
    }
    assert_finds("", "#[helper] fn h() { f() } fn f() { x.sin(); }", &["x.sin()"]);
    assert_finds("f()", "fn f() { fn g() { x.sin(); } fn h() { x.cos(); } g() }", &["x.sin()"]);
}

#[test]
fn calls_are_followed_through_methods_traits_and_operators() {
    let items = "struct A(f64); struct B; struct Both { a: A }
        impl A { fn new() -> Self { A(0.0) } fn f(&self) { self.0.sin(); } }
        impl B { fn f(&self) { x.cos(); } }
        trait Law { fn p(&self); fn q(&self) { x.tan(); } }
        impl Law for A { fn p(&self) { x.exp(); } }
        impl Law for B { fn p(&self) { x.ln(); } }
        impl Mul for A { fn mul(self, o: A) -> A { x.cbrt() } }
        fn apply<L: Law>(law: L) { law.p() }";
    for call in ["A::new().f()", "A::f(a)", "let b: Both = o(); b.a.f()", "o::<Both>().f()"] {
        assert_finds(call, items, &["self.0.sin()"]);
    }
    assert_finds("apply(A(x))", items, &["x.exp()"]);
    assert_finds("A(x).q()", items, &["x.tan()"]);
    assert_finds("A(x) * A(x)", items, &["x.cbrt()"]);
    assert_finds("A::new(); B; other().f()", items, &[]);
}

#[test]
fn functions_that_no_kernel_reaches_pass() {
    let items = "fn f() {} fn shape() { x.sin(); }
        mod host { pub fn f() { x.sin(); } pub fn sin() { x.sin(); } }
        struct Plot; impl Plot { fn new() { x.sin(); } fn center(&self) { x.sin(); } }
        #[test] fn t() { shape() }
        #[kernel] unsafe fn raw(x: f64) { shape() }";
    assert_finds(
        "f(); math::sin(x); Random::new(); u.center(); let shape = g; shape()",
        items,
        &[],
    );
}

#[test]
fn a_method_that_the_modules_define_passes_but_its_body_is_read() {
    let dual = "struct Dual(f64);
        impl Dual { fn sin(self) -> Dual { Dual(math::sin(self.0)) } fn max(self, y: f64) {} }";
    let uses = "fn f(d: Dual) { d.sin(); o().sin(); Dual::sin(d); d.max(0.0); o().max(0.0); }";
    assert_finds("f()", &format!("{dual} {uses}"), &[]);
    assert_finds("f()", &format!("{dual} fn f(x: f64) {{ x.sin(); }}"), &["x.sin()"]);
    let careless = "struct D(f64); impl D { fn exp(self) { self.0.exp(); } }";
    assert_finds("D::exp(d)", careless, &["self.0.exp()"]);
    let written =
        "macro_rules! m { ($v:vis $T:ty) => { impl $T { $v fn exp(self) {} } } } m!(pub D);";
    assert_finds("f()", &format!("{written} fn f() {{ o().exp(); }}"), &[]);
}

#[test]
fn the_rules_of_macros_are_read() {
    let items = "fn f(x: f64) { x.cos(); }
        macro_rules! m {
            (host $x:expr) => { $x.tan() };
            (call $x:expr) => { $crate::kernels::f($x) };
            (sum $($x:expr),+) => { 0.0 $(+ $x.sin())+ };
            (again) => { m!(again) };
        }";
    assert_finds("m!(sum x, x); m!(sum x)", items, &["$x.sin()"]);
    assert_finds("m!(call x)", items, &["x.cos()"]);
    assert_finds("m!(again)", items, &[]);
    let kernels = "macro_rules! m { ($k:ident) => { #[kernel] fn $k(x: f64) { x.exp(); f() } } }
        m!(a); fn f() { x.sin(); }";
    assert_finds("", kernels, &["x.sin()"]);
}

#[test]
fn only_code_that_is_compiled_counts() {
    for off in ["test", "feature = \"off\"", "not(feature = \"on\")", "any()", "not(custom)"] {
        assert_finds("f()", &format!("#[cfg({off})] fn f() {{ x.sin(); }}"), &[]);
        for statement in ["let y = x.sin()", "x.sin()", "y += x.sin()", "{ x.sin(); }"] {
            assert_in_function(&format!("#[cfg({off})] {statement}"), &[]);
        }
    }
    let gpu = "target_arch = \"nvptx64\"";
    for on in ["not(test)", "all(feature = \"on\")", gpu, &format!("not({gpu})")] {
        assert_finds("f()", &format!("#[cfg({on})] fn f() {{ x.sin(); }}"), &["x.sin()"]);
    }
}

#[test]
fn submodules_are_found_as_rustc_finds_them_and_watched() {
    let bad = "pub fn f(x: f64) {\n x.sin(); }";
    let root = "mod a; mod b; #[path = \"other.rs\"] mod c; mod d { pub mod e; }
        #[kernel] fn k() { a::f(); b::f(); c::f(); d::e::f(); }";
    let files = [
        ("src/flow.rs", root),
        ("src/flow/a.rs", bad),
        ("src/flow/b/mod.rs", bad),
        ("src/flow/d/e.rs", bad),
        ("src/other.rs", bad),
    ];
    let expected: Vec<_> = files[1..].iter().map(|(name, _)| format!("{name}:2")).collect();
    assert_eq!(places(&files), expected);
    assert_eq!(scan_files(&files).files.len(), files.len());

    let library = [("src/lib.rs", "mod a; #[kernel] fn k() { crate::a::f() }"), ("src/a.rs", bad)];
    assert_eq!(places(&library), ["src/a.rs:2"]);
}

#[test]
fn missing_broken_and_circular_modules_are_left_to_rustc() {
    let root = "mod missing; mod broken; #[cfg(test)] mod tests; #[path = \"lib.rs\"] mod again;
        use a::*; mod a { pub use super::*; } type A = B; type B = A;
        #[kernel] fn k(x: A) { missing::f(); broken::f(); nowhere(); }";
    let scan = scan_files(&[("src/lib.rs", root), ("src/broken.rs", "fn f( { x.sin() }")]);
    assert!(scan.findings.is_empty());
    let names: Vec<_> = scan.files.iter().filter_map(|path| path.file_name()).collect();
    assert_eq!(names, ["lib.rs", "missing.rs", "broken.rs"]);
}

#[test]
fn spellings_that_no_attribute_replaces_are_caught_in_a_kernel_too() {
    assert_finds(
        "Real::tanh(x); <f64>::exp(x); f64::ln(x)",
        "type Real = f64;",
        &["<f64>::exp", "Real::tanh"],
    );
    assert_finds("assert!(x % 2.0 == x.sin()); x % 3.0", "", &["x % 2.0"]);
}

#[test]
fn a_module_that_the_build_script_does_not_name_is_read_if_kernels_use_it() {
    let files = [
        ("src/kernels.rs", "#[kernel] fn k(x: f64) { crate::other::e(x); }"),
        ("src/other.rs", "pub fn e(x: f64) -> f64 { x.tanh() }"),
        ("src/host.rs", "pub fn e(x: f64) -> f64 { x.tanh() }"),
    ];
    assert_eq!(places(&files), ["src/other.rs:1"]);
    assert_eq!(scan_files(&files).files.len(), 2);
}
