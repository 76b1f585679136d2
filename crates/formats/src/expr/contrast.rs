//! An expression as a weighted sum of names.

use anyhow::{Result, bail, ensure};
use cohortex_task::suggestion;

use super::{Binary, Expr, Operation, Unary};

enum Term {
    Constant(f64),
    Weights(Vec<f64>),
}

fn scaled(weights: Vec<f64>, scale: impl Fn(f64) -> f64) -> Term {
    Term::Weights(weights.into_iter().map(scale).collect())
}

impl Expr {
    /// The weight of each of `names` in a contrast such as `face - (house + car) / 2`.
    pub fn weights(&self, names: &[impl AsRef<str>]) -> Result<Vec<f64>> {
        use Binary::{Add, Divide, Multiply, Subtract};
        use Term::{Constant, Weights};

        let names = || names.iter().map(AsRef::as_ref);
        let not_linear = || anyhow::anyhow!("the contrast `{self}` must be a weighted sum of names, like `a - 0.5*b`");
        let mut stack = Vec::new();
        for operation in self.program.iter() {
            let mut pop = || stack.pop().expect("the parser balances the program");
            let term = match operation {
                Operation::Number(value) => Constant(*value),
                Operation::Name(name) => {
                    let Some(index) = names().position(|known| known == name) else {
                        bail!("the contrast `{self}` names `{name}`, which is unknown{}", suggestion(name, names()));
                    };
                    Weights((0..names().len()).map(|other| (other == index).into()).collect())
                }
                Operation::Unary(operator) => match (operator, pop()) {
                    (_, Constant(value)) => Constant(operator.apply(value)),
                    (Unary::Negate, Weights(weights)) => scaled(weights, |weight| 0.0 - weight),
                    _ => return Err(not_linear()),
                },
                Operation::Binary(operator) => match (pop(), operator, pop()) {
                    (Constant(right), _, Constant(left)) => Constant(operator.apply(left, right)),
                    (Weights(right), Add | Subtract, Weights(left)) => {
                        Weights(left.into_iter().zip(right).map(|(a, b)| operator.apply(a, b)).collect())
                    }
                    (Constant(factor), Multiply | Divide, Weights(weights))
                    | (Weights(weights), Multiply, Constant(factor)) => {
                        scaled(weights, |weight| operator.apply(weight, factor) + 0.0)
                    }
                    _ => return Err(not_linear()),
                },
                Operation::Text(_) => return Err(not_linear()),
            };
            stack.push(term);
        }
        let Some(Weights(weights)) = stack.pop() else { return Err(not_linear()) };
        ensure!(weights.iter().all(|weight| weight.is_finite()), "the contrast `{self}` divides by zero");
        ensure!(weights.iter().any(|&weight| weight != 0.0), "the contrast `{self}` gives every name a weight of zero");
        Ok(weights)
    }
}
