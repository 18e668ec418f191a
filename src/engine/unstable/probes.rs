//! Inputs that are looked at and not kept: for their type, their speed or their numbers.

use super::Workspace;
use super::errors::ReplError;
use crate::diagnostic::Result;
use crate::engine::Error;
use crate::interp::{Machine, Value};
use crate::types::{Scalar, Type};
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
    /// `inner` has the axes inside a plain type.
    fn read(machine: &mut Machine, value: &Value, ty: &Type, scalar: Scalar, inner: &[usize]) -> Result<Samples> {
        let shape = [value.layout().map_or(&[][..], |layout| layout.extents()), inner].concat();
        Ok(Samples { shape, scalar, bytes: machine.with_packed(value, ty, |_, bytes| Ok(bytes.to_vec()))? })
    }

    /// The number at this row-major position.
    pub fn get(&self, index: usize) -> f64 {
        let bits = self.scalar.read(&self.bytes[index * self.scalar.size()..]);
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
        self.probe(expression, |input| Ok(input.ty().to_string()))
    }

    /// The fields of an expression or of its elements, and its methods. It is not run.
    pub fn fields_of(&self, expression: &str) -> Vec<String> {
        let Ok(ty) = self.probe(expression, |input| Ok(input.ty())) else { return vec![] };
        let fields = ty.element().fields().iter().filter(|_| ty.element().variants().is_empty());
        let mut names: Vec<String> = fields.map(|field| field.name.to_string()).collect();
        if let Type::Record(record) = &ty
            && let Some(owner) = &record.name
        {
            names.extend(
                self.members_of(&owner.name).iter().filter(|def| def.is_method()).map(|def| def.name().to_string()),
            );
        }
        names
    }

    /// Runs a statement many times, each from the same values of the variables. What it writes to arrays remains.
    pub fn time(&self, statement: &str) -> Result<Timing, Error> {
        let runtime = &self.engine().0.runtime;
        let (start, compiled_before, [variants_before, ..]) =
            (Instant::now(), runtime.time_compiling(), runtime.stats());
        self.probe(statement, |input| {
            let checking = start.elapsed();
            let mut run_once = || -> Result<Duration> {
                let (compiled, start) = (runtime.time_compiling(), Instant::now());
                input.run()?;
                let taken = start.elapsed().saturating_sub(runtime.time_compiling() - compiled);
                input.undo_writes();
                Ok(taken)
            };
            runtime.with_timed_compiling(&mut run_once)?;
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
        self.probe(expression, |input| {
            let (ty, mut inner) = (&input.ty(), Vec::new());
            let element = if ty.rank().is_some() { ty.element() } else { ty };
            let Some(scalar) = unfold(element, &mut inner).filter(|_| ty.scalar().is_none()) else {
                return Err(ReplError::NotDrawable { ty: ty.clone() }.into());
            };
            let value = input.run()?;
            Samples::read(&mut input.machine, &value, ty, scalar, &inner)
        })
    }

    /// The numbers of the two vectors in a tuple. They are one input, so that each draws its own random numbers.
    pub fn coordinates(&self, tuple: &str) -> Result<[Samples; 2], Error> {
        self.probe(tuple, |input| {
            let ty = input.ty();
            let [x, y] = ty.fields() else { return Err(ReplError::NotTwoVectors { count: ty.fields().len() }.into()) };
            let scalar_of = |name: &'static str, ty: &Type| {
                let scalar = match ty {
                    Type::Fixed(element, _) => element.scalar(),
                    _ => ty.element().scalar().filter(|_| ty.rank() == Some(1)),
                };
                scalar.ok_or_else(|| ReplError::NotCoordinates { name, ty: ty.clone() })
            };
            let (scalars, both) = ([scalar_of("x", &x.ty)?, scalar_of("y", &y.ty)?], input.run()?);
            let mut read = |number: usize, vector: &Type| {
                let inner = if let Type::Fixed(_, len) = vector { &[*len][..] } else { &[] };
                Samples::read(&mut input.machine, &both.part(&ty, number), vector, scalars[number], inner)
            };
            let [x, y] = [read(0, &x.ty)?, read(1, &y.ty)?];
            if x.shape != y.shape {
                return Err(ReplError::LengthsDiffer { x: x.shape[0], y: y.shape[0] }.into());
            }
            Ok([x, y])
        })
    }
}
