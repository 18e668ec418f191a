//! The library's functions that have no body, as the host runs them.

mod checkpoints;
mod files;
mod lists;
mod printing;
mod regions;
mod text;

use super::errors::HostError;
use super::eval::expressions::scalar_type;
use crate::check::native::{HostOp, Native};
use crate::check::tree::{Body, ExprId, Kind, Operation};
use crate::derive::Primitive;
use crate::device::DeviceKind;
use crate::diagnostic::{Exit, OrBug, Result, Span, bug};
use crate::interp::{Flow, Machine, Value};
use crate::runtime::{Array, DeviceName, Footprint, Layout, Stream, conflict};
use crate::types::arithmetic::{Atomic, binary, fma, unary};
use crate::types::{MAX_RANK, Scalar, Type};
use smallvec::SmallVec;
use std::sync::{Arc, LazyLock};
use std::time::Instant;

/// A native that takes scalars, which `arg` gives by number, and gives one of type `ty`.
#[inline]
pub fn on_scalars(native: Native, ty: Scalar, mut arg: impl FnMut(usize) -> Flow<u64>) -> Flow<u64> {
    Ok(match native {
        Native::Unary(op) => unary(op, ty, arg(0)?),
        Native::Binary(op) => binary(op, ty, arg(0)?, arg(1)?),
        Native::Fma => fma(ty, arg(0)?, arg(1)?, arg(2)?),
        _ => bug!("the host is to apply {native:?} to scalars"),
    })
}

/// The numbers in an `[i64; R]`.
fn words(value: &Value) -> impl Iterator<Item = i64> + Clone {
    let Value::Bytes(bytes) = value else { bug!("a value is taken for a shape") };
    bytes.chunks_exact(8).map(|word| Scalar::I64.read(word) as i64)
}

fn extents(numbers: impl Iterator<Item = i64>) -> Result<SmallVec<[usize; MAX_RANK]>> {
    numbers.map(|extent| usize::try_from(extent).map_err(|_| HostError::NegativeExtent { extent }.into())).collect()
}

pub fn shape_of(value: &Value) -> Result<SmallVec<[usize; MAX_RANK]>> {
    extents(words(value))
}

/// A shape of `count` elements, in which one -1 stands for what the other extents leave.
fn shape_for(value: &Value, count: usize) -> Result<SmallVec<[usize; MAX_RANK]>> {
    let Some(open) = words(value).position(|extent| extent == -1) else { return shape_of(value) };
    let mut shape = extents(words(value).map(|extent| if extent == -1 { 1 } else { extent }))?;
    let others = shape.iter().fold(1usize, |product, extent| product.saturating_mul(*extent));
    if words(value).skip(open + 1).any(|extent| extent == -1) || others == 0 || !count.is_multiple_of(others) {
        return Err(HostError::NoSuchExtent { count, shape: words(value).collect() }.into());
    }
    shape[open] = count / others;
    Ok(shape)
}

fn array(array: Array) -> Value {
    Value::Array(Arc::new(array))
}

impl Machine<'_> {
    pub fn native(&mut self, body: &Arc<Body>, native: Native, args: &[ExprId], ty: &Type, span: Span) -> Flow<Value> {
        let last = args.last().map_or(ty, |arg| &body[*arg].ty);
        Ok(match native {
            Native::Unary(_) | Native::Binary(_) | Native::Fma if !self.is_plain_scalar(ty) => {
                self.elementwise(body, Operation::Native(native), args, ty, span)?
            }
            Native::Unary(_) | Native::Binary(_) | Native::Fma => {
                Value::Scalar(on_scalars(native, scalar_type(ty), |number| self.scalar(body, args[number]))?)
            }
            Native::Bitcast => self.value(body, args[0]).and_then(|value| Ok(self.bitcast(&value, last, ty)?))?,
            Native::Shape => {
                let view = &self.native_arguments(body, native, args)?[0];
                Value::of_words(view.view_layout().extents().iter().map(|extent| *extent as u64))
            }
            Native::Atomic(op) => {
                let values = self.native_arguments(body, native, args)?;
                self.atomic(op, body[args[0]].ty.element(), &values)?
            }
            Native::Registered(serial) => {
                let values = self.native_arguments(body, native, args)?;
                let result = self.host_function(serial, &values).map_err(|error| error.at(span))?;
                self.account(result.owned_bytes(), true, span).map(|()| result)?
            }
            Native::Host(op) => {
                let values = self.native_arguments(body, native, args)?;
                self.with_origin(span, |machine| {
                    machine.host_op(op, &values, [args.first().map_or(ty, |arg| &body[*arg].ty), last], ty)
                })?
            }
            Native::Cluster(op) => {
                let values = self.native_arguments(body, native, args)?;
                self.with_origin(span, |machine| machine.cluster_op(op, &values, &|index| &body[args[index]].ty, ty))?
            }
            Native::List(op) => {
                let values = self.native_arguments(body, native, args)?;
                self.list_op(op, &values, last, ty, span)?
            }
            Native::Text(op) => {
                let values = self.native_arguments(body, native, args)?;
                self.text_op(op, &values, ty, span)?
            }
            Native::File(op) => {
                let values = self.native_arguments(body, native, args)?;
                self.file_op(op, &values, ty, span)?
            }
            Native::Derivative(op) => {
                let (values, types) =
                    (self.native_arguments(body, native, args)?, args.iter().map(|arg| &body[*arg].ty));
                self.with_origin(span, |machine| machine.derivative_op(op, &values, &Vec::from_iter(types), ty, span))?
            }
            Native::Fence => Value::Unit,
            Native::InKernel | Native::MayApproximate => Value::Scalar(0),
            Native::Block(_) => return Err(HostError::BlockOnly.into()),
            Native::Query(_) | Native::Approximate(_) => bug!("the host is to run {native:?}"),
        })
    }

    fn native_arguments(&mut self, body: &Arc<Body>, native: Native, args: &[ExprId]) -> Flow<SmallVec<[Value; 4]>> {
        let mut values: SmallVec<[Value; 4]> = SmallVec::new();
        for arg in args {
            // These take a view of a fixed array as it is, and so spare its copy on the device.
            values.push(match (&body[*arg].kind, native) {
                (Kind::ToArray(view), Native::Shape | Native::Host(HostOp::To | HostOp::Save)) => {
                    self.value(body, *view)?
                }
                _ => self.value(body, *arg)?,
            });
        }
        if self.tracer.is_on() && matches!(native, Native::Registered(_) | Native::Cluster(_)) {
            self.before_leaving(&values, |number| body[args[number]].ty.is_writable())?;
        }
        Ok(values)
    }

    /// With one thread, an atomic operation is a plain update.
    fn atomic(&mut self, op: Atomic, ty: &Type, args: &[Value]) -> Result<Value> {
        let [Value::Ref(place), operands @ ..] = args else { bug!("an atomic operation is given no borrow") };
        let old = self.read(place, ty)?;
        if let (Some(expected), Some(operand)) = (operands.first(), operands.last()) {
            let (scalar, pair) = (scalar_type(ty), [&old, operand]);
            let new = match op {
                Atomic::Update(op) if scalar.is_float() => {
                    self.apply_traced(Primitive::Binary(op), pair.into_iter().map(|it| (it, scalar)), scalar)?
                }
                Atomic::Swap | Atomic::Store => operand.clone(),
                Atomic::CompareSwap => pair[usize::from(old.bits() == expected.bits())].clone(),
                _ => Value::Scalar(op.apply(scalar, old.bits(), operand.bits(), expected.bits())),
            };
            self.write((**place).clone(), ty, new)?;
        }
        Ok(if op == Atomic::Store { Value::Unit } else { old })
    }

    fn multiply_floats(&mut self, args: &[Value], types: [&Type; 2]) -> Result<()> {
        let [a, b, part, is_column, target] = args else { bug!("a product has other arguments") };
        let (a, b, c) = (self.on_device(a.clone())?, self.on_device(b.clone())?, self.on_device(target.clone())?);
        self.before_write(&c)?;
        self.session()?.multiply(
            types.map(|view| scalar_type(view.element())),
            [&a, &b, &c],
            [part.bits(), is_column.bits()],
        )?;
        if matches!(target, Value::HostView(_)) {
            self.copy_back(target, &Value::Array(c), types[1].element())
        } else {
            Ok(())
        }
    }

    /// `first` and `last` are the types of those arguments, and `ty` that of the result.
    fn host_op(&mut self, op: HostOp, args: &[Value], [first, last]: [&Type; 2], ty: &Type) -> Result<Value> {
        static START: LazyLock<Instant> = LazyLock::new(Instant::now);
        let session = self.session()?;
        let runtime = session.runtime;
        match op {
            HostOp::Zeros | HostOp::Empty => {
                let (layout, device) =
                    (Layout::contiguous(&shape_of(&args[0])?, ty.element().size())?, session.device()?.clone());
                return session.allocate(&device, layout, op == HostOp::Zeros).map(array);
            }
            HostOp::Reshape => {
                let whole = self.on_device(args[0].clone())?;
                return whole.reshaped(&shape_for(&args[1], whole.layout().count())?).map(array);
            }
            HostOp::Along => {
                let (whole, shape) = (self.on_device(args[0].clone())?, shape_of(&args[2])?);
                Layout::contiguous(&shape, ty.element().size())?;
                let view = whole.layout().along(words(&args[1]).map(|axis| axis.try_into().ok()), &shape);
                return Ok(array(whole.part(view.or_bug("the library asks for a view outside its array"))));
            }
            HostOp::Flip => {
                let whole = self.on_device(args[0].clone())?;
                return Ok(array(whole.part(whole.layout().flipped(args[1].bits() as usize))));
            }
            HostOp::ReadOnly => return Ok(array(Array::clone(args[0].array()).read_only(true))),
            HostOp::IsPacked => return Ok(Value::Scalar(args[0].view_layout().is_contiguous().into())),
            HostOp::Reinterpret if let Value::Region(whole) = &args[0] => {
                return whole.reinterpreted(ty.element()).map(|region| Value::Region(Arc::new(region)));
            }
            HostOp::Reinterpret => {
                let whole = self.on_device(args[0].clone())?;
                if self.tracer.is_on() {
                    self.note_reinterpreted(&whole, [first.element(), ty.element()])?;
                }
                return whole.reinterpreted(ty.element().size(), ty.element().align()).map(array);
            }
            HostOp::WithAxis => {
                return Ok(args[0].with_layout(args[0].view_layout().with_axis(args[1].bits() as usize)));
            }
            HostOp::MayOverlap => {
                let (Value::Array(a), Value::Array(b)) = (&args[0], &args[1]) else { return Ok(Value::Scalar(1)) };
                let footprints = [Footprint::of(a, true, 0), Footprint::of(b, false, 1)];
                return Ok(Value::Scalar(conflict(&footprints).is_some().into()));
            }
            HostOp::To => {
                let Value::Device(device) = &args[1] else { bug!("`to` is given no device") };
                return match &args[0] {
                    Value::HostView(view) => self.upload(device, view.layout, &view.gather()).map(array),
                    source => self.transfer(source.array(), device, ty.element()).map(array),
                };
            }
            HostOp::CurrentDevice => return Ok(Value::Device(session.device()?.clone())),
            HostOp::NamedDevice => return runtime.device(DeviceName::parse(args[0].text())?).map(Value::Device),
            HostOp::IsCpu => return Ok(Value::Scalar((session.device()?.kind == DeviceKind::Cpu).into())),
            HostOp::Multiprocessors => return Ok(Value::Scalar(session.device()?.multiprocessors())),
            HostOp::RowAlignment => return Ok(Value::Scalar(args[0].view_layout().row_alignment() as u64)),
            HostOp::Stream => return Stream::new(session.device()?).map(Value::Stream),
            HostOp::Clock => {
                session.synchronise()?;
                return Ok(Value::Scalar(START.elapsed().as_secs_f64().to_bits()));
            }
            HostOp::Stats => return Ok(Value::of_words(runtime.stats().into_iter())),
            HostOp::NextRandom => return Ok(Value::of_words(runtime.next_random().into_iter())),
            HostOp::Load => {
                return self.load(args[0].text(), (args[2].bits() != 0).then(|| args[1].text()), ty).map(array);
            }
            HostOp::Save if session.is_replaying => {}
            HostOp::Save if last.rank().is_none() => self.save_all(args[0].text(), &args[1], last)?,
            HostOp::Save => self.save(args[0].text(), &args[1], last.element())?,
            HostOp::MultiplyFloats => self.multiply_floats(args, [first, last])?,
            HostOp::Exit => {
                let status = args[0].bits() as i64;
                return Err(
                    Exit::Status { status: status.try_into().map_err(|_| HostError::BadStatus { status })? }.into()
                );
            }
            HostOp::Sync => session.synchronise()?,
            HostOp::SetCache => runtime.set_cache(args[0].bits() != 0),
            HostOp::EmptyCache => runtime.empty_cache(),
            HostOp::Seed => runtime.seed(args[0].bits()),
        }
        Ok(Value::Unit)
    }
}
