//! The functions of CUDA's driver and of NVRTC that gk calls, loaded at run time.
//!
//! cudarc's bindings cannot serve here. They return error codes as Rust enums, for which a code from a newer driver is
//! undefined behaviour. They load one NVRTC, whether or not it suits the GPU. And the program that embeds gk chooses how
//! they link.

use std::ffi::{OsStr, c_char, c_int, c_uint, c_void};

/// A context, stream, event, module, function, graph, node or NVRTC program. Each is an opaque pointer that any thread may use.
pub type Handle = usize;

/// A call that did not succeed, with its `CUresult` or `nvrtcResult`.
#[derive(Clone, Copy, Debug)]
pub struct Failure {
    pub function: &'static str,
    pub code: c_int,
}

pub const CUDA_ERROR_OUT_OF_MEMORY: c_int = 2;
pub const CUDA_ERROR_NO_DEVICE: c_int = 100;
/// This is also the result of a function that was not loaded.
pub const CUDA_ERROR_NOT_FOUND: c_int = 500;
pub const CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT: c_int = 16;
pub const CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR: c_int = 75;
pub const CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR: c_int = 76;
pub const CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN: c_int = 97;
pub const CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES: c_int = 3;
pub const CU_FUNC_ATTRIBUTE_NUM_REGS: c_int = 4;
pub const CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES: c_int = 8;
pub const CU_POINTER_ATTRIBUTE_MEMORY_TYPE: c_int = 2;
pub const CU_MEMHOSTALLOC_PORTABLE: c_uint = 1;
pub const CU_MEMHOSTALLOC_DEVICEMAP: c_uint = 2;
pub const CU_STREAM_NON_BLOCKING: c_uint = 1;
pub const CU_STREAM_CAPTURE_STATUS_NONE: c_int = 0;
pub const CU_STREAM_CAPTURE_MODE_RELAXED: c_int = 2;
pub const CU_EVENT_DEFAULT: c_uint = 0;
pub const CU_EVENT_DISABLE_TIMING: c_uint = 2;
pub const CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION: c_uint = 6;
/// A `CUgraphEdgeData` from the port `PROGRAMMATIC`, and of the type of that name.
pub const PROGRAMMATIC_EDGE: [u8; 8] = [1, 0, 1, 0, 0, 0, 0, 0];
pub const CU_TENSOR_MAP_DATA_TYPE_UINT16: c_int = 1;
pub const CU_TENSOR_MAP_SWIZZLE_128B: c_int = 3;
pub const CU_TENSOR_MAP_L2_PROMOTION_L2_128B: c_int = 2;

/// A `CUtensorMap`.
#[derive(Clone, Copy, Default, PartialEq)]
#[repr(C, align(128))]
pub struct EncodedTensorMap([u64; 16]);

/// A `CUDA_KERNEL_NODE_PARAMS_v2`.
#[repr(C)]
pub struct KernelNode {
    pub function: Handle,
    pub grid: [c_uint; 3],
    pub block: [c_uint; 3],
    pub shared_bytes: c_uint,
    pub parameters: *mut *mut c_void,
    /// Other ways to give the parameters, the function and its context. All are null.
    pub unused: [usize; 3],
}

/// A `CUlaunchAttribute` whose value is an `int`.
#[repr(C, align(8))]
pub struct LaunchAttribute {
    pub id: c_uint,
    pub padding: c_uint,
    pub value: [c_int; 16],
}

/// A `CUlaunchConfig`.
#[repr(C)]
pub struct LaunchConfig {
    pub grid: [c_uint; 3],
    pub block: [c_uint; 3],
    pub shared_bytes: c_uint,
    pub stream: Handle,
    pub attributes: *const LaunchAttribute,
    pub attribute_count: c_uint,
}

/// A `CUDA_MEMSET_NODE_PARAMS`.
#[repr(C)]
pub struct MemsetNode {
    pub address: u64,
    pub pitch: usize,
    pub value: c_uint,
    pub element_size: c_uint,
    pub width: usize,
    pub height: usize,
}

/// Loads a library for the rest of the process.
pub fn load_library(file: &OsStr) -> Option<&'static libloading::Library> {
    // SAFETY: these are NVIDIA's libraries, whose initialisers are sound to run.
    unsafe { libloading::Library::new(file) }.ok().map(|library| &*Box::leak(Box::new(library)))
}

/// Declares a table of C functions that return an error code. Each becomes a method, whose contract is in NVIDIA's
/// manual. `-> T` stands for a first parameter through which the function gives a `T`. A call that fails is made once
/// more if `$recover` accepts its code.
macro_rules! library {
    ($table:ident, $recover:expr; $(fn $name:ident($($argument:ident: $ty:ty),*) $(-> $output:ty)?;)*) => {
        #[allow(non_snake_case)]
        #[derive(Default)]
        pub struct $table {
            $($name: Option<unsafe extern "C" fn($(*mut $output,)? $($ty),*) -> c_int>),*
        }

        #[allow(non_snake_case, unused_mut, unused_parens, clippy::too_many_arguments)]
        impl $table {
            pub fn load(file: &OsStr) -> Option<$table> {
                let library = load_library(file)?;
                // SAFETY: each function has its header's signature, and the library is never unloaded.
                Some(unsafe { $table { $($name: library.get(stringify!($name)).ok().map(|symbol| *symbol)),* } })
            }

            $(#[inline]
            pub unsafe fn $name(&self, $($argument: $ty),*) -> Result<($($output)?), Failure> {
                let mut output = Default::default();
                // SAFETY: the output is live, and the caller keeps the rest of the function's contract.
                let mut call = || self.$name.map_or(CUDA_ERROR_NOT_FOUND, |function| unsafe {
                    function($(std::ptr::from_mut::<$output>(&mut output),)? $($argument),*)
                });
                let code = call();
                match if code != 0 && $recover(code) { call() } else { code } {
                    0 => Ok(output),
                    code => Err(Failure { function: stringify!($name), code }),
                }
            })*
        }
    };
}

library! {
    Driver, super::driver::recover;
    fn cuInit(flags: c_uint);
    fn cuDriverGetVersion() -> c_int;
    fn cuGetErrorName(code: c_int, name: *mut *const c_char);
    fn cuGetErrorString(code: c_int, text: *mut *const c_char);
    fn cuDeviceGetCount() -> c_int;
    fn cuDeviceGet(ordinal: c_int) -> c_int;
    fn cuDeviceGetName(name: *mut c_char, len: c_int, device: c_int);
    fn cuDeviceGetAttribute(attribute: c_int, device: c_int) -> c_int;
    fn cuDeviceTotalMem_v2(device: c_int) -> usize;
    fn cuDevicePrimaryCtxRetain(device: c_int) -> Handle;
    fn cuDevicePrimaryCtxRelease_v2(device: c_int);
    fn cuCtxGetCurrent() -> Handle;
    fn cuCtxSetCurrent(context: Handle);
    fn cuCtxSynchronize();
    fn cuMemGetInfo_v2(total: *mut usize) -> usize;
    fn cuMemAlloc_v2(bytes: usize) -> u64;
    fn cuMemFree_v2(address: u64);
    fn cuMemHostAlloc(bytes: usize, flags: c_uint) -> usize;
    fn cuMemFreeHost(memory: usize);
    fn cuMemHostGetDevicePointer_v2(memory: usize, flags: c_uint) -> u64;
    fn cuPointerGetAttributes(count: c_uint, attributes: *mut c_int, values: *mut *mut c_void, address: u64);
    fn cuMemsetD8Async(address: u64, value: u8, bytes: usize, stream: Handle);
    fn cuMemcpyHtoD_v2(to: u64, from: *const u8, bytes: usize);
    fn cuMemcpyDtoH_v2(to: *mut u8, from: u64, bytes: usize);
    fn cuMemcpyHtoDAsync_v2(to: u64, from: *const u8, bytes: usize, stream: Handle);
    fn cuMemcpyDtoHAsync_v2(to: *mut u8, from: u64, bytes: usize, stream: Handle);
    fn cuStreamCreate(flags: c_uint) -> Handle;
    fn cuStreamDestroy_v2(stream: Handle);
    fn cuStreamSynchronize(stream: Handle);
    fn cuStreamWaitEvent(stream: Handle, event: Handle, flags: c_uint);
    fn cuStreamIsCapturing(stream: Handle, status: *mut c_int);
    fn cuThreadExchangeStreamCaptureMode(mode: *mut c_int);
    fn cuEventCreate(flags: c_uint) -> Handle;
    fn cuEventRecord(event: Handle, stream: Handle);
    fn cuEventSynchronize(event: Handle);
    fn cuEventElapsedTime(start: Handle, end: Handle) -> f32;
    fn cuEventQuery(event: Handle);
    fn cuEventDestroy_v2(event: Handle);
    fn cuModuleLoadData(image: *const u8) -> Handle;
    fn cuModuleUnload(module: Handle);
    fn cuModuleGetFunction(module: Handle, name: *const c_char) -> Handle;
    fn cuFuncSetAttribute(function: Handle, attribute: c_int, value: c_int);
    fn cuFuncGetAttribute(attribute: c_int, function: Handle) -> c_int;
    fn cuTensorMapEncodeTiled(
        map: *mut EncodedTensorMap, element: c_int, rank: c_uint, address: u64, extents: *const u64, strides: *const u64,
        box_extents: *const c_uint, steps: *const c_uint, interleave: c_int, swizzle: c_int, l2_promotion: c_int, fill: c_int
    );
    fn cuLaunchKernelEx(
        config: *const LaunchConfig, function: Handle, parameters: *mut *mut c_void, extra: *mut *mut c_void
    );
    fn cuGraphCreate(flags: c_uint) -> Handle;
    fn cuGraphDestroy(graph: Handle);
    fn cuGraphAddKernelNode_v2(graph: Handle, after: *const Handle, count: usize, node: *const KernelNode) -> Handle;
    fn cuGraphAddMemsetNode(
        graph: Handle, after: *const Handle, count: usize, node: *const MemsetNode, context: Handle
    ) -> Handle;
    fn cuGraphAddDependencies_v2(graph: Handle, from: *const Handle, to: *const Handle, edges: *const [u8; 8], count: usize);
    fn cuGraphInstantiateWithFlags(graph: Handle, flags: u64) -> Handle;
    fn cuGraphExecKernelNodeSetParams_v2(executable: Handle, handle: Handle, node: *const KernelNode);
    fn cuGraphExecMemsetNodeSetParams(executable: Handle, handle: Handle, node: *const MemsetNode, context: Handle);
    fn cuGraphExecDestroy(executable: Handle);
    fn cuGraphLaunch(executable: Handle, stream: Handle);
}

library! {
    Nvrtc, |_| false;
    fn nvrtcVersion(major: *mut c_int, minor: *mut c_int);
    fn nvrtcGetNumSupportedArchs() -> c_int;
    fn nvrtcGetSupportedArchs(architectures: *mut c_int);
    fn nvrtcCreateProgram(
        source: *const c_char, name: *const c_char, header_count: c_int, headers: *const *const c_char,
        header_names: *const *const c_char
    ) -> Handle;
    fn nvrtcDestroyProgram(program: *mut Handle);
    fn nvrtcSetFlowCallback(
        program: Handle, callback: unsafe extern "C" fn(*mut c_void, *mut c_void) -> c_int, payload: *mut c_void
    );
    fn nvrtcCompileProgram(program: Handle, option_count: c_int, options: *const *const c_char);
    fn nvrtcGetProgramLogSize(program: Handle, bytes: *mut usize);
    fn nvrtcGetProgramLog(program: Handle, log: *mut u8);
    fn nvrtcGetPTXSize(program: Handle, bytes: *mut usize);
    fn nvrtcGetPTX(program: Handle, ptx: *mut u8);
    fn nvrtcGetCUBINSize(program: Handle, bytes: *mut usize);
    fn nvrtcGetCUBIN(program: Handle, cubin: *mut u8);
}
