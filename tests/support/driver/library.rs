//! A stand-in for CUDA's driver, and for NVRTC where a test needs no real one. It runs no kernels. Its memory is the
//! host's, and it refuses what a driver would: code for another GPU or from a newer CUDA, too much shared memory, a call
//! with no current context, and any call in a forked child.
//!
//! `GK_STAND_IN` holds its settings, with spaces between them:
//!
//! ```text
//! gpus=6.1,8.6         the compute capability of each GPU, or `none`; the default is 9.0
//! driver=12.4          the driver's version of CUDA; 13.0
//! nvrtc=12.9           NVRTC's version; 13.0
//! memory=8192          the MiB of memory; 81920
//! shared=48            the KiB of shared memory that a block may have; 227
//! fail=cuInit:100      this call always gives this code
//! needs=cuInit:64      this call is out of memory unless so many MiB are free
//! endless=1            from this compilation on, NVRTC compiles until it is cancelled
//! together=2           no compilation ends until so many have begun
//! trace=1              a line is printed for each launch, zeroing, copy and graph, as it would run
//! quickest=4096        launches of so many threads take half as long as the usual 250 µs
//! waits=1              a line such as `2 waits for 1` is printed when one stream waits for another
//! capturing=1          every stream is being captured into a graph
//! printed=100          each launch claims to have printed so many words
//! ```

#![allow(non_snake_case, unsafe_op_in_unsafe_fn, unused_variables)]

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::ffi::{CStr, c_char};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{LazyLock, Mutex, Once};

const INVALID_VALUE: i32 = 1;
const OUT_OF_MEMORY: i32 = 2;
const NOT_INITIALIZED: i32 = 3;
const NO_DEVICE: i32 = 100;
const INVALID_IMAGE: i32 = 200;
const INVALID_CONTEXT: i32 = 201;
const NO_BINARY_FOR_GPU: i32 = 209;
const NVRTC_CANCELLED: i32 = 16;
const ERRORS: [(i32, &CStr, &CStr); 6] = [
    (OUT_OF_MEMORY, c"CUDA_ERROR_OUT_OF_MEMORY", c"out of memory"),
    (INVALID_IMAGE, c"CUDA_ERROR_INVALID_IMAGE", c"device kernel image is invalid"),
    (NO_BINARY_FOR_GPU, c"CUDA_ERROR_NO_BINARY_FOR_GPU", c"no kernel image is available for execution on the device"),
    (INVALID_CONTEXT, c"CUDA_ERROR_INVALID_CONTEXT", c"invalid device context"),
    (700, c"CUDA_ERROR_ILLEGAL_ADDRESS", c"an illegal memory access was encountered"),
    (999, c"CUDA_ERROR_UNKNOWN", c"unknown error"),
];
/// The handle of the first GPU's primary context. Those of the others follow it.
const PRIMARY: usize = 0x1000;
const MAX_STATIC_SHARED: usize = 48 << 10;

unsafe extern "C" {
    fn calloc(count: usize, size: usize) -> usize;
    fn free(address: usize);
    fn atexit(function: extern "C" fn()) -> i32;
}

static SETTINGS: LazyLock<String> = LazyLock::new(|| std::env::var("GK_STAND_IN").unwrap_or_default());
static PROCESS: LazyLock<u32> = LazyLock::new(std::process::id);
/// The size of each allocation, by its address.
static DEVICE_MEMORY: Mutex<BTreeMap<usize, usize>> = Mutex::new(BTreeMap::new());
static PINNED_MEMORY: Mutex<BTreeMap<usize, usize>> = Mutex::new(BTreeMap::new());
/// How many streams, events, modules and references to contexts there are.
static OBJECTS: AtomicUsize = AtomicUsize::new(0);
static SWITCHES: AtomicUsize = AtomicUsize::new(0);
static STREAMS: AtomicUsize = AtomicUsize::new(0);
/// The handles of each stream that has waited, and of the one that it waited for.
static WAITS: Mutex<Vec<[usize; 2]>> = Mutex::new(Vec::new());
static COMPILATIONS: AtomicUsize = AtomicUsize::new(0);
static COMPILING: AtomicUsize = AtomicUsize::new(0);
static LAUNCHES: AtomicUsize = AtomicUsize::new(0);
/// The threads of the latest launch.
static THREADS: AtomicUsize = AtomicUsize::new(0);
/// The address of each allocation of device memory so far.
static ALLOCATIONS: Mutex<Vec<usize>> = Mutex::new(Vec::new());

/// What a handle points to.
#[derive(Default)]
#[repr(C)]
struct Object {
    /// A stream's place in the order of creation, the stream that an event was recorded on, the dynamic shared memory
    /// that a module may ask for, or the edges of a graph.
    number: usize,
    /// The threads of the launch before an event.
    threads: usize,
    /// A module's kernel, as in `gk_name_kernel(u64 width, u64 height)`.
    signature: String,
    nodes: Vec<Work>,
}

/// Its name in the trace, its arguments, and its threads, which are 0 if it is no launch.
type Work = (String, Vec<usize>, usize);

#[repr(C)]
struct KernelNode {
    function: *const Object,
    grid: [u32; 3],
    block: [u32; 3],
    shared: u32,
    parameters: *const *const usize,
}

#[repr(C)]
struct LaunchConfig {
    grid: [u32; 3],
    block: [u32; 3],
    shared: u32,
    stream: *const Object,
    attributes: *const [u32; 18],
    attribute_count: u32,
}

#[repr(C)]
struct MemsetNode {
    address: usize,
    pitch: usize,
    value: u32,
    element_size: u32,
    width: usize,
    height: usize,
}

type FlowCallback = extern "C" fn(usize, usize) -> i32;

thread_local! {
    static CONTEXT: Cell<usize> = const { Cell::new(0) };
    static CAPTURE_MODE: Cell<i32> = const { Cell::new(0) };
    static SIGNATURE: RefCell<String> = const { RefCell::new(String::new()) };
    static FLOW: Cell<Option<(FlowCallback, usize)>> = const { Cell::new(None) };
}

fn values(name: &str) -> impl Iterator<Item = &'static str> {
    SETTINGS.split(' ').filter_map(move |setting| setting.strip_prefix(name)?.strip_prefix('='))
}

fn number(name: &str, default: usize) -> usize {
    values(name).next().map_or(default, |text| text.parse().unwrap())
}

/// `12.4` as 124.
fn tenths(text: &str) -> i32 {
    text.replace('.', "").parse().unwrap()
}

fn version(name: &str) -> i32 {
    values(name).next().map_or(130, tenths)
}

fn gpus() -> Vec<i32> {
    values("gpus").next().unwrap_or("9.0").split(',').filter(|gpu| *gpu != "none").map(tenths).collect()
}

fn free_bytes() -> usize {
    (number("memory", 81920) << 20) - DEVICE_MEMORY.lock().unwrap().values().sum::<usize>()
}

fn require(holds: bool, code: i32) -> Result<(), i32> {
    if holds { Ok(()) } else { Err(code) }
}

fn admit(function: &str, needs_context: bool) -> Result<(), i32> {
    let argument = |name| values(name).find_map(|value| value.strip_prefix(function)?.strip_prefix(':')?.parse().ok());
    require(*PROCESS == std::process::id(), NOT_INITIALIZED)?;
    argument("fail").map_or(Ok(()), |code: usize| Err(code as i32))?;
    require(argument("needs").is_none_or(|mebibytes| free_bytes() >> 20 >= mebibytes), OUT_OF_MEMORY)?;
    require(!needs_context || (PRIMARY..PRIMARY + gpus().len()).contains(&CONTEXT.get()), INVALID_CONTEXT)
}

fn allocate(memory: &Mutex<BTreeMap<usize, usize>>, bytes: usize) -> Result<usize, i32> {
    let address = unsafe { calloc(bytes + 512, 1) };
    require(address != 0, OUT_OF_MEMORY)?;
    let aligned = (address + 8).next_multiple_of(256);
    unsafe { *(aligned as *mut usize).sub(1) = address };
    memory.lock().unwrap().insert(aligned, bytes);
    Ok(aligned)
}

fn release(memory: &Mutex<BTreeMap<usize, usize>>, address: usize) -> Result<(), i32> {
    memory.lock().unwrap().remove(&address).ok_or(INVALID_VALUE)?;
    Ok(unsafe { free(*(address as *mut usize).sub(1)) })
}

fn holds(memory: &Mutex<BTreeMap<usize, usize>>, address: usize, bytes: usize) -> bool {
    memory.lock().unwrap().range(..=address).next_back().is_some_and(|(start, size)| address + bytes <= start + size)
}

unsafe fn copy(to: usize, from: usize, bytes: usize, on_device: usize) -> Result<(), i32> {
    require(holds(&DEVICE_MEMORY, on_device, bytes), INVALID_VALUE)?;
    Ok(std::ptr::copy(from as *const u8, to as *mut u8, bytes))
}

fn create(number: usize) -> *mut Object {
    OBJECTS.fetch_add(1, Relaxed);
    Box::into_raw(Box::new(Object { number, ..Object::default() }))
}

unsafe fn destroy(handle: *mut Object) {
    OBJECTS.fetch_sub(1, Relaxed);
    drop(Box::from_raw(handle));
}

/// A word as text that is the same in every run. An address is the number of its allocation, and an offset.
fn named(word: usize) -> String {
    let memory = DEVICE_MEMORY.lock().unwrap();
    match memory.range(..=word).next_back().filter(|(start, size)| word <= *start + *size) {
        Some((start, _)) => {
            format!("#{}+{}", ALLOCATIONS.lock().unwrap().iter().rposition(|it| it == start).unwrap(), word - start)
        }
        None => word.to_string(),
    }
}

unsafe fn launch(KernelNode { function, grid, block, shared, parameters }: &KernelNode) -> Result<Work, i32> {
    let threads = block.iter().product::<u32>() as usize;
    require(!grid.contains(&0) && (1..=1024).contains(&threads), INVALID_VALUE)?;
    require(*shared as usize <= (**function).number, INVALID_VALUE)?;
    let (name, list) = (&**function).signature.split_once('(').unwrap_or_default();
    let words: Vec<_> = (0..list.split_terminator(',').count()).map(|index| **parameters.add(index)).collect();
    Ok((format!("{name} {grid:?} {block:?}"), words, grid.iter().fold(threads, |all, n| all * *n as usize)))
}

fn zeroing(address: usize, bytes: usize) -> Result<Work, i32> {
    require(holds(&DEVICE_MEMORY, address, bytes), INVALID_VALUE)?;
    Ok(("zero".into(), vec![address, bytes], 0))
}

unsafe fn memset(node: &MemsetNode) -> Result<Work, i32> {
    require(node.value == 0 && node.height == 1 && node.address % node.element_size as usize == 0, INVALID_VALUE)?;
    zeroing(node.address, node.width * node.element_size as usize)
}

unsafe fn run((name, words, threads): &Work, stream: *const Object) {
    let arguments = || words.iter().map(|word| named(*word)).collect::<Vec<_>>().join(" ");
    values("trace").for_each(|_| println!("{}: {name} {}", (*stream).number, arguments()));
    if *threads > 0 {
        THREADS.store(*threads, Relaxed);
        LAUNCHES.fetch_add(1, Relaxed);
        values("printed").for_each(|words| claim_prints(words.parse().unwrap()))
    }
}

/// A node's handle is its number, from 1. Only a chain is accepted.
unsafe fn add_node(graph: &mut Object, after: *const usize, count: usize, work: Work) -> Result<usize, i32> {
    require(count == 0 || count == 1 && *after == graph.nodes.len(), INVALID_VALUE)?;
    graph.number += count;
    graph.nodes.push(work);
    Ok(graph.nodes.len())
}

fn may_start_early() -> bool {
    gpus()[CONTEXT.get() - PRIMARY] >= 90 && version("driver") >= 123
}

/// NVRTC's own destructors would crash a compilation that is under way.
extern "C" fn refuse_exit_while_compiling() {
    assert_eq!(COMPILING.load(Relaxed), 0);
}

fn compile() -> Result<(), i32> {
    let is_endless = COMPILATIONS.fetch_add(1, Relaxed) + 1 >= number("endless", usize::MAX);
    while is_endless || COMPILATIONS.load(Relaxed) < number("together", 0) {
        require(FLOW.get().is_none_or(|(callback, payload)| callback(payload, 0) == 0), NVRTC_CANCELLED)?;
        std::thread::yield_now()
    }
    Ok(())
}

/// The architecture of a real CUBIN, and whether CUDA 13 made it.
unsafe fn read_cubin(image: *const u8) -> (i32, bool) {
    let header = std::slice::from_raw_parts(image, 64);
    let section_table = usize::from_le_bytes(header[40..48].try_into().unwrap());
    let is_new = std::slice::from_raw_parts(image, section_table).windows(10).any(|text| text == b"release 13");
    // The architecture moved within the flags with version 8 of the ABI.
    (header[if header[8] >= 8 { 49 } else { 48 }].into(), is_new)
}

/// Marks the log in each record of reports, which is the memory whose second word is the address of a pinned flag.
unsafe fn claim_prints(words: usize) {
    for address in DEVICE_MEMORY.lock().unwrap().keys() {
        let record = &mut *(*address as *mut [usize; 5]);
        if holds(&PINNED_MEMORY, record[1], 4) {
            (record[4], *(record[1] as *mut u32)) = (words, 1);
        }
    }
}

macro_rules! functions {
    ($needs_context:literal $(fn $name:ident($($argument:ident: $ty:ty),*) $body:block)*) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name($($argument: $ty),*) -> i32 {
            let outcome = admit(stringify!($name), $needs_context).and_then(|()| {
                $body;
                Ok(())
            });
            outcome.err().unwrap_or(0)
        }
    )*};
}

functions! {
    false
    fn cuInit(flags: u32) { require(!gpus().is_empty(), NO_DEVICE)? }
    fn cuDriverGetVersion(out: *mut i32) { *out = version("driver") / 10 * 1000 + version("driver") % 10 * 10 }
    fn cuGetErrorName(code: i32, out: *mut *const c_char) {
        *out = ERRORS.iter().find(|error| error.0 == code).ok_or(INVALID_VALUE)?.1.as_ptr()
    }
    fn cuGetErrorString(code: i32, out: *mut *const c_char) {
        *out = ERRORS.iter().find(|error| error.0 == code).ok_or(INVALID_VALUE)?.2.as_ptr()
    }
    // A real NVRTC asks for the driver's cache of code, and crashes if this function is missing.
    fn cuGetExportTable() { require(false, INVALID_VALUE)? }
    fn cuDeviceGetCount(out: *mut i32) { *out = gpus().len() as i32 }
    fn cuDeviceGet(out: *mut i32, ordinal: i32) { *out = ordinal }
    fn cuDeviceGetName(out: *mut [u8; 9], len: i32, device: i32) { *out = *b"Stand-in\0" }
    fn cuDeviceTotalMem_v2(out: *mut usize, device: i32) { *out = number("memory", 81920) << 20 }
    fn cuDeviceGetAttribute(out: *mut i32, attribute: i32, device: i32) {
        *out = match attribute {
            16 => 20,
            75 => gpus()[device as usize] / 10,
            76 => gpus()[device as usize] % 10,
            97 => (number("shared", 227) << 10) as i32,
            _ => 0,
        }
    }
    fn cuDevicePrimaryCtxRetain(out: *mut usize, device: i32) {
        OBJECTS.fetch_add(1, Relaxed);
        *out = PRIMARY + device as usize
    }
    fn cuDevicePrimaryCtxRelease_v2(device: i32) { OBJECTS.fetch_sub(1, Relaxed) }
    fn cuCtxGetCurrent(out: *mut usize) { *out = CONTEXT.get() }
    fn cuCtxSetCurrent(context: usize) {
        SWITCHES.fetch_add(1, Relaxed);
        CONTEXT.set(context)
    }

    fn nvrtcVersion(major: *mut i32, minor: *mut i32) { (*major, *minor) = (version("nvrtc") / 10, version("nvrtc") % 10) }
    fn nvrtcGetNumSupportedArchs(out: *mut i32) { *out = architectures().len() as i32 }
    fn nvrtcGetSupportedArchs(out: *mut i32) { out.copy_from(architectures().as_ptr(), architectures().len()) }
    fn nvrtcCreateProgram(out: *mut usize, source: *const c_char) {
        let line = CStr::from_ptr(source).to_str().unwrap().lines().find(|line| line.contains("__global__")).unwrap();
        SIGNATURE.set(format!("{}\0", &line[line.find("gk_").unwrap()..]));
        *out = 1
    }
    fn nvrtcDestroyProgram() {}
    fn nvrtcSetFlowCallback(program: usize, callback: FlowCallback, payload: usize) { FLOW.set(Some((callback, payload))) }
    fn nvrtcCompileProgram() {
        COMPILING.fetch_add(1, Relaxed);
        static FIRST: Once = Once::new();
        FIRST.call_once(|| _ = atexit(refuse_exit_while_compiling));
        let outcome = compile();
        COMPILING.fetch_sub(1, Relaxed);
        outcome?
    }
    fn nvrtcGetProgramLogSize(program: usize, out: *mut usize) { *out = 19 }
    fn nvrtcGetProgramLog(program: usize, out: *mut [u8; 19]) { *out = *b"the stand-in's log\0" }
    fn nvrtcGetCUBINSize(program: usize, out: *mut usize) { *out = SIGNATURE.with_borrow(String::len) }
    fn nvrtcGetCUBIN(program: usize, out: *mut u8) { SIGNATURE.with_borrow(|text| out.copy_from(text.as_ptr(), text.len())) }
    fn nvrtcGetPTXSize(program: usize, out: *mut usize) { *out = 1 }
    fn nvrtcGetPTX() {}
}

fn architectures() -> &'static [i32] {
    match version("nvrtc") {
        ..128 => &[50, 52, 60, 61, 70, 75, 80, 86, 89, 90],
        128..130 => &[50, 52, 60, 61, 70, 75, 80, 86, 89, 90, 100, 120],
        130.. => &[75, 80, 86, 89, 90, 100, 120],
    }
}

functions! {
    true
    fn cuCtxSynchronize() {}
    fn cuMemAlloc_v2(out: *mut usize, bytes: usize) {
        require(bytes <= free_bytes(), OUT_OF_MEMORY)?;
        // What no host could hold gets an address that every other call refuses.
        *out = if bytes >> 46 > 0 { 1 << 60 } else { allocate(&DEVICE_MEMORY, bytes)? };
        ALLOCATIONS.lock().unwrap().push(*out)
    }
    fn cuMemGetInfo_v2(free: *mut usize, total: *mut usize) { (*free, *total) = (free_bytes(), number("memory", 81920) << 20) }
    fn cuMemFree_v2(address: usize) {
        values("trace").for_each(|_| println!("free {}", named(address)));
        release(&DEVICE_MEMORY, address)?
    }
    fn cuMemHostAlloc(out: *mut usize, bytes: usize, flags: u32) { *out = allocate(&PINNED_MEMORY, bytes)? }
    fn cuMemFreeHost(address: usize) { release(&PINNED_MEMORY, address)? }
    fn cuMemHostGetDevicePointer_v2(out: *mut usize, address: usize, flags: u32) { *out = address }
    fn cuPointerGetAttributes(count: u32, attributes: usize, out: *mut *mut u32, address: usize) {
        **out = holds(&PINNED_MEMORY, address, 1).into()
    }
    fn cuMemsetD8Async(address: usize, value: u8, bytes: usize, stream: *const Object) {
        run(&zeroing(address, bytes)?, stream);
        (address as *mut u8).write_bytes(value, bytes)
    }
    fn cuMemcpyHtoD_v2(to: usize, from: usize, bytes: usize) { copy(to, from, bytes, to)? }
    fn cuMemcpyDtoH_v2(to: usize, from: usize, bytes: usize) { copy(to, from, bytes, from)? }
    fn cuMemcpyHtoDAsync_v2(to: usize, from: usize, bytes: usize, stream: *const Object) {
        run(&("write".into(), vec![to, bytes], 0), stream);
        copy(to, from, bytes, to)?
    }
    fn cuMemcpyDtoHAsync_v2(to: usize, from: usize, bytes: usize, stream: *const Object) {
        run(&("read".into(), vec![from, bytes], 0), stream);
        copy(to, from, bytes, from)?
    }
    fn cuStreamCreate(out: *mut *mut Object, flags: u32) { *out = create(STREAMS.fetch_add(1, Relaxed)) }
    fn cuStreamDestroy_v2(stream: *mut Object) { destroy(stream) }
    fn cuStreamSynchronize(stream: usize) {}
    fn cuStreamWaitEvent(stream: *const usize, event: *const *const usize, flags: u32) {
        WAITS.lock().unwrap().push([stream as usize, *event as usize]);
        values("waits").for_each(|_| println!("{} waits for {}", *stream, **event))
    }
    fn cuStreamIsCapturing(stream: usize, status: *mut i32) { *status = number("capturing", 0) as i32 }
    fn cuThreadExchangeStreamCaptureMode(mode: *mut i32) { *mode = CAPTURE_MODE.replace(*mode) }
    fn cuEventCreate(out: *mut *mut Object, flags: u32) { *out = create(0) }
    fn cuEventDestroy_v2(event: *mut Object) { destroy(event) }
    fn cuEventRecord(event: &mut Object, stream: usize) { (event.number, event.threads) = (stream, THREADS.load(Relaxed)) }
    fn cuEventSynchronize(event: usize) {}
    fn cuEventElapsedTime(out: *mut f32, start: usize, end: &Object) {
        *out = if end.threads == number("quickest", usize::MAX) { 0.125 } else { 0.25 }
    }
    fn cuEventQuery(event: usize) {}
    fn cuModuleLoadData(out: *mut *mut Object, image: *const u8) {
        if *image == 0x7f {
            let (architecture, is_new) = read_cubin(image);
            require(!is_new || version("driver") >= 130, INVALID_IMAGE)?;
            require(architecture == gpus()[CONTEXT.get() - PRIMARY], NO_BINARY_FOR_GPU)?;
        }
        *out = create(MAX_STATIC_SHARED);
        if *image == b'g' {
            (**out).signature = CStr::from_ptr(image.cast()).to_str().unwrap().into()
        }
    }
    fn cuModuleUnload(module: *mut Object) { destroy(module) }
    fn cuModuleGetFunction(out: *mut usize, module: usize, name: usize) { *out = module }
    fn cuFuncGetAttribute(out: *mut i32, attribute: i32, function: usize) { *out = 0 }
    fn cuFuncSetAttribute(function: *mut usize, attribute: i32, value: i32) {
        require(attribute == 8 && value as usize <= number("shared", 227) << 10, INVALID_VALUE)?;
        *function = value as usize
    }
    fn cuLaunchKernelEx(config: &LaunchConfig, function: *const Object, parameters: *const *const usize) {
        let LaunchConfig { grid, block, shared, stream, attributes, attribute_count } = *config;
        require(attribute_count == 0 || matches!(*attributes, [6, _, 1, ..]) && may_start_early(), INVALID_VALUE)?;
        run(&launch(&KernelNode { function, grid, block, shared, parameters })?, stream)
    }
    fn cuGraphCreate(out: *mut *mut Object, flags: u32) { *out = create(0) }
    fn cuGraphDestroy(graph: *mut Object) { destroy(graph) }
    fn cuGraphAddKernelNode_v2(out: *mut usize, graph: &mut Object, after: *const usize, count: usize, node: &KernelNode) {
        *out = add_node(graph, after, count, launch(node)?)?
    }
    fn cuGraphAddMemsetNode(out: *mut usize, graph: &mut Object, after: *const usize, count: usize, node: &MemsetNode) {
        *out = add_node(graph, after, count, memset(node)?)?
    }
    fn cuGraphAddDependencies_v2(graph: &mut Object, from: &usize, to: &usize, edge: &[u8; 8], count: usize) {
        let are_launches = graph.nodes[from - 1..].iter().all(|(.., threads)| *threads > 0);
        require(from + 1 == *to && are_launches && edge[..3] == [1, 0, 1] && may_start_early(), INVALID_VALUE)?;
        graph.number += 1
    }
    fn cuGraphInstantiateWithFlags(out: *mut *mut Object, graph: &Object, flags: u64) {
        require(graph.number + 1 == graph.nodes.len(), INVALID_VALUE)?;
        *out = create(0);
        (**out).nodes = graph.nodes.clone()
    }
    fn cuGraphExecKernelNodeSetParams_v2(graph: &mut Object, handle: usize, node: &KernelNode) {
        values("trace").for_each(|_| println!("update"));
        graph.nodes[handle - 1] = launch(node)?
    }
    fn cuGraphExecMemsetNodeSetParams(graph: &mut Object, handle: usize, node: &MemsetNode) {
        graph.nodes[handle - 1] = memset(node)?
    }
    fn cuGraphExecDestroy(graph: *mut Object) { destroy(graph) }
    fn cuGraphLaunch(graph: &Object, stream: *const Object) {
        values("trace").for_each(|_| println!("graph of {}", graph.nodes.len()));
        graph.nodes.iter().for_each(|work| run(work, stream))
    }
}

/// How many allocations and handles have not been freed.
#[unsafe(no_mangle)]
extern "C" fn stand_in_live() -> usize {
    OBJECTS.load(Relaxed) + DEVICE_MEMORY.lock().unwrap().len() + PINNED_MEMORY.lock().unwrap().len()
}

/// How many compilations NVRTC has begun.
#[unsafe(no_mangle)]
extern "C" fn stand_in_compilations() -> usize {
    COMPILATIONS.load(Relaxed)
}

#[unsafe(no_mangle)]
extern "C" fn stand_in_launches() -> usize {
    LAUNCHES.load(Relaxed)
}

/// The threads of the latest launch.
#[unsafe(no_mangle)]
extern "C" fn stand_in_threads() -> usize {
    THREADS.load(Relaxed)
}

/// How often a context has been made current.
#[unsafe(no_mangle)]
extern "C" fn stand_in_switches() -> usize {
    SWITCHES.load(Relaxed)
}

/// The earliest wait of one stream for another that has not been taken yet, or zeros.
#[unsafe(no_mangle)]
extern "C" fn take_wait(out: &mut [usize; 2]) {
    let mut waits = WAITS.lock().unwrap();
    *out = if waits.is_empty() { [0, 0] } else { waits.remove(0) };
}
