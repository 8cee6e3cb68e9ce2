//! MINRES, written from the public API, on a symmetric system that is not definite.

use kernweave::{Cycle, Entries, Field, Matrix, Method, Result, Solver, World, dot, norm};

/// The method of Paige and Saunders (1975), without a preconditioner.
struct Minres;

impl Method<f64> for Minres {
    fn fields(&self, _preconditioned: bool) -> usize {
        4
    }

    fn is_closed(&self) -> bool {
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
        let mut rotations = [1.0, 1.0, 0.0, 0.0].map(|value| k.scalar(value));
        let state = ([x, v, v_old, w, w_old, q], &mut beta, &mut eta, &mut rotations);
        k.replay(state, |k, ([x, v, v_old, w, w_old, q], beta, eta, [c, c_old, s, s_old])| {
            *v /= &*beta; // a Lanczos step
            k.apply(q, v);
            let alpha = dot(&*v, &*q);
            v_old.set(&*q - &alpha * &*v - &*beta * &*v_old);
            let next = norm(&*v_old);
            let delta = &*c * &alpha - &*c_old * &*s * &*beta; // the rotations so far
            let (rho2, rho3) = (&*s * &alpha + &*c_old * &*c * &*beta, &*s_old * &*beta);
            let inverse = k.divide(&k.scalar(1.0), &(&delta * &delta + &next * &next).sqrt());
            c_old.set(&*c);
            s_old.set(&*s);
            c.set(delta * &inverse); // the next rotation
            s.set(&next * &inverse);
            w_old.set((&*v - rho3 * &*w_old - rho2 * &*w) * inverse);
            *x += &*c * &*eta * &*w_old;
            *eta *= -&*s;
            beta.set(next);
            v.swap(v_old);
            w.swap(w_old);
            k.check(&(&*eta * &*eta));
        })
    }
}

fn main() -> Result<()> {
    // The Helmholtz equation −u″ − κ²u = 1 on a line, with κ²h² = 0.1.
    let (world, n) = (World::from_env()?, 1000);
    let layout = world.layout(n)?;
    let (side, middle) = (vec![-1.0; n], vec![1.9; n]);
    let a = Matrix::new(&layout, Entries::bands(&[(-1, &side), (0, &middle), (1, &side)]))?;
    let (mut x, b) = (layout.zeros()?, layout.field(|_| 1.0)?);
    let mut solver = Solver::new(Minres, &x)?;
    solver.solve(&mut x, &a, &b, None)?;
    println!("{}\nx[0] {}\ndigest {}", solver.report()?, x.at([0]).get()?, x.digest()?);
    Ok(())
}
