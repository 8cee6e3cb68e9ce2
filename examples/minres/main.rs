//! MINRES (Paige and Saunders, 1975) from the public API, for −u″ − κ²u = 1 with κ²h² = 0.1.

use kernweave::{Cycle, Entries, Field, Matrix, Method, Result, Solver, World, dot, norm};

struct Minres;
impl Method<f64> for Minres {
    fn fields(&self, _preconditioned: bool) -> usize {
        4
    }

    fn needs_symmetry(&self) -> bool {
        true
    }

    fn cycle(
        &mut self,
        k: &mut Cycle<f64>,
        x: &mut Field<f64>,
        v: &mut Field<f64>,
        work: &mut [Field<f64>],
    ) -> Result<()> {
        let [v_old, w, w_old, q] = work else { unreachable!("it asked for four fields") };
        [&mut *v_old, &mut *w, &mut *w_old].into_iter().for_each(|field| field.set(0.0));
        let (mut beta, mut eta) = (norm(&*v), norm(&*v));
        let [mut c, mut c_old, mut s, mut s_old] = [1.0, 1.0, 0.0, 0.0].map(|it| k.scalar(it));
        k.iterate(|k| {
            *v /= &beta; // a Lanczos step
            k.apply(q, v);
            let alpha = dot(&*v, &*q);
            v_old.set(&*q - &alpha * &*v - &beta * &*v_old);
            let next = norm(&*v_old);
            let delta = &c * &alpha - &c_old * &s * &beta; // the rotations so far
            let (rho2, rho3) = (&s * &alpha + &c_old * &c * &beta, &s_old * &beta);
            let inverse = k.divide(&k.scalar(1.0), &(&delta * &delta + &next * &next).sqrt());
            c_old.set(&c);
            s_old.set(&s);
            c.set(delta * &inverse); // the next rotation
            s.set(&next * &inverse);
            w_old.set((&*v - rho3 * &*w_old - rho2 * &*w) * inverse);
            *x += &c * &eta * &*w_old;
            eta *= -&s;
            beta.set(next);
            v.swap(v_old);
            w.swap(w_old);
            k.check(&(&eta * &eta));
        })
    }
}

fn main() -> Result<()> {
    let layout = World::from_env()?.layout(1000)?;
    let (side, middle) = (vec![-1.0; 1000], vec![1.9; 1000]);
    let a = Matrix::new(&layout, Entries::bands(&[(-1, &side), (0, &middle), (1, &side)]))?;
    let (mut x, b) = (layout.zeros()?, layout.field(|_| 1.0)?);
    let mut solver = Solver::new(Minres, &x)?;
    solver.solve(&mut x, &a, &b, None)?;
    println!("{}\nx[0] {}\ndigest {}", solver.report()?, x.at([0]).get()?, x.digest()?);
    Ok(())
}
