//! Checked source.

use crate::engine::{is_orphaned, run};
use crate::functions::Function;
use crate::values::{Descriptor, to_python};
use gk::{DeclarationKind, Member, Source};
use pyo3::prelude::*;
use std::mem::ManuallyDrop;
use std::path::PathBuf;

#[pyclass(frozen, module = "gk._gk")]
pub struct Script {
    checked: ManuallyDrop<(gk::Script, gk::Module)>,
    device: Option<String>,
}

impl Drop for Script {
    fn drop(&mut self) {
        if !is_orphaned() {
            // SAFETY: it is not used again.
            unsafe { ManuallyDrop::drop(&mut self.checked) }
        }
    }
}

/// A parameter, field or variant: its name, type and default, and the names of its own fields.
type MemberFacts = (String, String, Option<String>, Vec<String>);
/// An item's kind, name, signature, doc comment and members.
type Facts = (&'static str, String, String, String, Vec<MemberFacts>);

#[pymethods]
impl Script {
    /// With no `text`, `path` is read.
    #[new]
    fn new(
        py: Python,
        path: PathBuf,
        text: Option<&str>,
        device: Option<String>,
        types: Vec<Bound<Descriptor>>,
    ) -> PyResult<Script> {
        let source = text.map_or_else(|| Source::file(&path), |text| Source::new(&path, text));
        let source = source.with_types(types.iter().map(|ty| ty.get().0.clone()));
        let checked = run(py, |engine| {
            let script = engine.check(&source)?;
            let module = script.module();
            device.iter().try_for_each(|device| engine.open_device(device).map(drop))?;
            Ok((script, module))
        })?;
        Ok(Script { checked: ManuallyDrop::new(checked), device })
    }

    fn declarations(&self, py: Python) -> PyResult<Vec<Facts>> {
        let member = |it: Member| (it.name, it.ty, it.default, it.fields.into_iter().map(|field| field.name).collect());
        let facts = |it: gk::Declaration| {
            let kind = match it.kind {
                DeclarationKind::Kernel | DeclarationKind::Function => "function",
                DeclarationKind::Struct => "struct",
                DeclarationKind::Enum => "enum",
                DeclarationKind::Constant => "constant",
                _ => "other",
            };
            (kind, it.name, it.signature, it.doc, it.members.into_iter().map(member).collect())
        };
        run(py, |_| Ok(self.checked.1.declarations().into_iter().map(facts).collect()))
    }

    fn function(&self, py: Python, name: &str) -> PyResult<Function> {
        let function = run(py, |_| {
            let function = self.checked.1.function(name)?;
            self.device.iter().try_fold(function, |function, device| function.on(device))
        })?;
        let device = self.device.clone().or_else(|| std::env::var("GK_DEVICE").ok());
        let host = if device.as_deref() == Some("debug") { "debug" } else { "cpu" };
        Ok(Function { function: ManuallyDrop::new(function), host })
    }

    /// `None` if the type is generic, or not plain.
    fn descriptor(&self, py: Python, name: &str) -> PyResult<Option<Descriptor>> {
        run(py, |_| Ok(self.checked.1.descriptor(name).ok().map(Descriptor)))
    }

    fn constant<'py>(&self, py: Python<'py>, name: &str) -> PyResult<Bound<'py, PyAny>> {
        to_python(py, run(py, |_| self.checked.1.constant(name))?)
    }

    fn run(&self, py: Python) -> PyResult<()> {
        run(py, |_| self.checked.0.run(&[]))
    }
}
