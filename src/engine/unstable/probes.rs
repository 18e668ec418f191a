//! Inputs that are looked at and not kept: for their type, their speed or their numbers.

use super::Workspace;
use crate::diagnostic::Diagnostic;
use crate::engine::Error;
use crate::types::{Scalar, Type};
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

/// How long the timed runs may take together, unless there are fewer than [`FEWEST_RUNS`].
const TIME_FOR_RUNS: Duration = Duration::from_millis(500);
const FEWEST_RUNS: usize = 3;
const MOST_RUNS: usize = 10_000;

pub struct Timing {
    /// Checking the statement, and compiling the kernels that were new.
    pub compiling: Duration,
    pub variants: u64,
    /// Each run after the one that warmed up, shortest first.
    pub runs: Vec<Duration>,
}

/// The numbers of an array. A fixed array or a struct of one scalar type is a further axis.
pub struct Samples {
    pub shape: Vec<usize>,
    scalar: Scalar,
    bytes: Vec<u8>,
}

impl Samples {
    /// The number at this row-major position.
    pub fn get(&self, at: usize) -> f64 {
        let bits = self.scalar.read(&self.bytes[at * self.scalar.size()..]);
        if self.scalar.is_float() { self.scalar.to_f64(bits) } else { self.scalar.to_int(bits) as f64 }
    }

    /// The brightest value, if this is a type that image files hold.
    pub fn white(&self) -> Option<f64> {
        matches!(self.scalar, Scalar::U8 | Scalar::U16).then(|| self.scalar.int_range().1 as f64)
    }
}

/// Adds the axes inside a plain type to `shape`, and gives its only scalar type.
fn unfold(ty: &Type, shape: &mut Vec<usize>) -> Option<Scalar> {
    match ty {
        Type::Scalar(scalar) => Some(*scalar),
        Type::Fixed(element, len) => {
            shape.push(*len);
            unfold(element, shape)
        }
        _ => {
            shape.push(ty.fields().len());
            let first = ty.fields().first()?.ty.scalar()?;
            ty.fields().iter().all(|field| field.ty.scalar() == Some(first)).then_some(first)
        }
    }
}

impl Workspace {
    /// The type of an expression, which is not run.
    pub fn type_of(&self, expression: &str) -> Result<String, Error> {
        self.probe(expression, |trial| Ok(trial.ty().to_string()))
    }

    /// The fields of an expression, or of its elements. It is not run.
    pub fn fields_of(&self, expression: &str) -> Vec<String> {
        let names = |ty: &Type| ty.element().fields().iter().map(|field| field.name.to_string()).collect();
        self.probe(expression, |trial| Ok(names(trial.ty()))).unwrap_or_default()
    }

    /// Runs a statement many times, each from the same values of the variables. What it writes to arrays remains.
    pub fn time(&self, statement: &str) -> Result<Timing, Error> {
        let runtime = &self.engine.0.runtime;
        let (start, compiled_before, [variants_before, ..]) =
            (Instant::now(), runtime.time_compiling(), runtime.stats());
        self.probe(statement, |trial| {
            let checking = start.elapsed();
            let mut run_once = || {
                if runtime.settings.cancel.load(Relaxed) {
                    return Err(Diagnostic::cancelled());
                }
                let (undo, compiled, start) = (trial.undoer(), runtime.time_compiling(), Instant::now());
                trial.run()?;
                let taken = start.elapsed().saturating_sub(runtime.time_compiling() - compiled);
                undo();
                Ok(taken)
            };
            run_once()?;
            let (start, mut runs) = (Instant::now(), Vec::new());
            while runs.len() < FEWEST_RUNS || runs.len() < MOST_RUNS && start.elapsed() < TIME_FOR_RUNS {
                runs.push(run_once()?);
            }
            runs.sort();
            let compiling = checking + (runtime.time_compiling() - compiled_before);
            Ok(Timing { compiling, variants: runtime.stats()[0] - variants_before, runs })
        })
    }

    pub fn samples(&self, expression: &str) -> Result<Samples, Error> {
        self.probe(expression, |trial| {
            let (ty, mut inner) = (trial.ty(), Vec::new());
            let element = if ty.rank().is_some() { ty.element() } else { ty };
            let Some(scalar) = unfold(element, &mut inner).filter(|_| ty.scalar().is_none()) else {
                return Err(Diagnostic::fault(format!("only an array of numbers can be drawn, and this is `{ty}`")));
            };
            let value = trial.run()?;
            let shape = [value.shape().unwrap_or_default(), &inner].concat();
            Ok(Samples { shape, scalar, bytes: trial.machine.bytes_of(&value, ty)? })
        })
    }
}
