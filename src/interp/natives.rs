//! The library's functions that have no body, as the host runs them.

use super::arrays::layout_of;
use super::expressions::scalar_type;
use super::regions::region;
use super::{Flow, Machine, Value};
use crate::check::native::{HostOp, Native};
use crate::check::tree::{Body, ExprId, Kind};
use crate::device::DeviceKind;
use crate::diagnostic::{Diagnostic, Result, Span};
use crate::runtime::{Array, DeviceName, Layout, Stream};
use crate::types::arithmetic::{Atomic, binary, fma, unary};
use crate::types::{MAX_RANK, Scalar, Type};
use smallvec::SmallVec;
use std::sync::{Arc, LazyLock};
use std::time::Instant;

/// A native whose arguments and result, of type `ty`, are scalars or nothing.
pub(super) fn on_scalars(native: Native, ty: Scalar, [a, b, c]: [u64; 3]) -> Result<u64> {
    match native {
        Native::Unary(op) => Ok(unary(op, ty, a)),
        Native::Binary(op) => Ok(binary(op, ty, a, b)),
        Native::Fma => Ok(fma(ty, a, b, c)),
        Native::Bitcast => Ok(ty.wrap(a)),
        Native::Fence | Native::InKernel | Native::MayApproximate => Ok(0),
        _ => Err(Diagnostic::fault("only a block kernel can do this, and here it runs on the host")),
    }
}

/// The extents in an `[i64; R]`.
pub(super) fn shape_of(value: &Value) -> Result<SmallVec<[usize; MAX_RANK]>> {
    let bytes = if let Value::Bytes(bytes) = value { &bytes[..] } else { &[] };
    let extent = |word: &[u8]| {
        let extent = Scalar::I64.read(word) as i64;
        usize::try_from(extent)
            .map_err(|_| Diagnostic::fault(format!("an extent cannot be negative, and this is {extent}")))
    };
    bytes.chunks_exact(8).map(extent).collect()
}

fn array(array: Array) -> Value {
    Value::Array(Arc::new(array))
}

impl Machine<'_> {
    pub(super) fn native(
        &mut self,
        body: &Arc<Body>,
        native: Native,
        args: &[ExprId],
        ty: &Type,
        span: Span,
    ) -> Flow<Value> {
        if let Native::Cluster(op) = native {
            return self.cluster_call(body, op, args, ty, span);
        } else if !matches!(
            native,
            Native::Shape | Native::Bitcast | Native::Atomic(_) | Native::Host(_) | Native::Registered(_)
        ) {
            let mut bits = [0; 3];
            for (bits, arg) in bits.iter_mut().zip(args) {
                *bits = self.scalar(body, *arg)?;
            }
            return Ok(Value::Scalar(on_scalars(native, scalar_type(ty), bits)?));
        }
        let mut values: SmallVec<[Value; 3]> = SmallVec::new();
        for arg in args {
            // These take a view of a fixed array as it is, and so spare its copy on the device.
            values.push(match (&body[*arg].kind, native) {
                (Kind::ToArray(view), Native::Shape | Native::Host(HostOp::To | HostOp::Save)) => {
                    self.value(body, *view)?
                }
                _ => self.value(body, *arg)?,
            });
        }
        let last = args.last().map_or(ty, |arg| &body[*arg].ty);
        Ok(match native {
            Native::Shape => Value::of_words(layout_of(&values[0])?.extents().iter().map(|extent| *extent as u64)),
            Native::Atomic(op) => self.atomic(op, body[args[0]].ty.element(), &values)?,
            Native::Registered(serial) => self.host_function(serial, &values).map_err(|error| error.at(span))?,
            Native::Host(op) => {
                let outer = self.session()?.origin;
                self.session()?.origin = if span.in_library() { outer } else { span };
                let outcome = self.host_op(op, &values, last, ty);
                self.session()?.origin = outer;
                outcome?
            }
            _ => values[0].with_bytes(last, |bytes| Value::plain(ty, bytes)),
        })
    }

    /// With one thread, an atomic operation is a plain update.
    fn atomic(&mut self, op: Atomic, ty: &Type, args: &[Value]) -> Result<Value> {
        let [Value::Ref(place), operands @ ..] = args else { return Ok(Value::UNIT) };
        let old = self.read(place, ty)?;
        if let (Some(expected), Some(operand)) = (operands.first(), operands.last()) {
            let new = op.apply(scalar_type(ty), old.bits(), operand.bits(), expected.bits());
            self.write((**place).clone(), ty, Value::Scalar(new))?;
        }
        Ok(old)
    }

    /// `last` is the type of the last argument, and `ty` that of the result.
    fn host_op(&mut self, op: HostOp, args: &[Value], last: &Type, ty: &Type) -> Result<Value> {
        static START: LazyLock<Instant> = LazyLock::new(Instant::now);
        let session = self.session()?;
        let runtime = session.runtime;
        match op {
            HostOp::Zeros | HostOp::Empty => {
                let (layout, device) =
                    (Layout::contiguous(&shape_of(&args[0])?, ty.element().size())?, session.device()?.clone());
                return session.allocate(&device, layout, op == HostOp::Zeros).map(array);
            }
            HostOp::Reshape => return self.on_device(args[0].clone())?.reshaped(&shape_of(&args[1])?).map(array),
            HostOp::Reinterpret if let Value::Region(whole) = &args[0] => {
                return whole.reinterpreted(ty.element()).map(region);
            }
            HostOp::Reinterpret => {
                return self
                    .on_device(args[0].clone())?
                    .reinterpreted(ty.element().size(), ty.element().align())
                    .map(array);
            }
            HostOp::To => {
                let Value::Device(device) = &args[1] else { return Ok(Value::UNIT) };
                return match &args[0] {
                    Value::Array(source) => session.transfer(source, device).map(array),
                    view => {
                        let packed = self.packed_bytes(view)?;
                        self.session()?.upload(device, *layout_of(view)?, &packed).map(array)
                    }
                };
            }
            HostOp::CurrentDevice => return Ok(Value::Device(session.device()?.clone())),
            HostOp::NamedDevice => return runtime.device(DeviceName::parse(args[0].text())?).map(Value::Device),
            HostOp::IsCpu => return Ok(Value::Scalar((session.device()?.kind == DeviceKind::Cpu).into())),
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
            HostOp::Save => self.save(args[0].text(), &args[1], last.element())?,
            HostOp::Sync => session.synchronise()?,
            HostOp::SetCache => runtime.set_cache(args[0].bits() != 0),
            HostOp::EmptyCache => runtime.empty_cache(),
            HostOp::Seed => runtime.seed(args[0].bits()),
        }
        Ok(Value::UNIT)
    }
}
