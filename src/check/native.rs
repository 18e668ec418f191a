//! The functions that the library declares without a body.

use crate::diagnostic::OrBug;
use crate::types::arithmetic::{Atomic, Binary, Unary};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Native {
    Unary(Unary),
    Binary(Binary),
    Fma,
    Bitcast,
    Atomic(Atomic),
    Fence,
    Shape,
    /// Answered by the checker.
    Query(Query),
    InKernel,
    /// Whether this is `#[fast]` code on a GPU.
    MayApproximate,
    Approximate(Approximation),
    Block(BlockOp),
    Host(HostOp),
    Cluster(ClusterOp),
    Derivative(DerivativeOp),
    List(ListOp),
    Text(TextOp),
    File(FileOp),
    /// A function of the application, by the serial of its declaration.
    Registered(u64),
}

/// Declares the enum inside each of these variants of [`Native`], and lists its members by their names in the library.
/// A name with `()` is that of the overload with no parameters.
macro_rules! natives {
    ($($(#[$doc:meta])* $group:ident($kind:ident) { $($member:ident $(($inner:ty))? $(= $name:literal)?,)* })*) => {
        $($(#[$doc])* #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)] pub enum $kind { $($member $(($inner))?),* })*
        const GROUPED: &[(&str, Native)] = &[$($($(($name, Native::$group($kind::$member)),)?)*)*];
    };
}

natives! {
    Query(Query) {
        SizeOf = "size_of",
        AlignOf = "align_of",
        OffsetOf = "offset_of",
        IsFloat = "is_float",
        IsSigned = "is_signed",
        IsInteger = "is_integer",
        Zeroed = "_zero",
        RequireWider = "_require_wider",
    }

    /// A GPU's approximate `f32` instructions.
    Approximate(Approximation) {
        Exp2 = "_approximate_exp2",
        Log2 = "_approximate_log2",
        Sin = "_approximate_sin",
        Cos = "_approximate_cos",
        Rsqrt = "_approximate_rsqrt",
        Tanh = "_approximate_tanh",
        Sqrt,
        Reciprocal,
    }

    Block(BlockOp) {
        Barrier = "barrier()",
        WarpBarrier = "_warp_barrier",
        Thread = "thread",
        BlockSize = "block_size",
        Shuffle = "_shuffle",
        Ballot = "_ballot",
        WarpProduct = "_warp_product",
        RequireWholeWarps = "_require_whole_warps",
        RequireBlockUniform = "_require_block_uniform",
        RequireWarpUniform = "_require_warp_uniform",
        BlockUniform = "_block_uniform",
        WarpUniform = "_warp_uniform",
        Tile(TileNative),
    }

    Host(HostOp) {
        Zeros = "zeros",
        Empty = "empty",
        Reshape = "reshape",
        Reinterpret = "reinterpret",
        WithAxis = "_with_axis",
        Along = "_along",
        Flip = "_flip",
        ReadOnly = "_read_only",
        IsPacked = "_is_packed",
        MayOverlap = "_may_overlap",
        CurrentDevice = "device()",
        NamedDevice = "device",
        IsCpu = "is_cpu",
        Multiprocessors = "_multiprocessors",
        RowAlignment = "_row_alignment",
        To = "to",
        Stream = "stream",
        Sync = "sync",
        Clock = "clock",
        SetCache = "set_cache",
        EmptyCache = "empty_cache",
        Stats = "stats",
        Seed = "seed",
        NextRandom = "_next_random",
        MultiplyFloats = "_multiply_floats",
        Load = "_load",
        Save = "save",
        Exit = "exit",
    }

    Derivative(DerivativeOp) {
        Jvp = "jvp",
        Vjp = "vjp",
        StopGradient = "stop_gradient",
        WithGradient = "with_gradient",
        Checkpoint = "checkpoint",
        Linear = "_linear",
        WithRules = "_with_rules",
        Varies = "_varies",
    }

    List(ListOp) {
        New = "new",
        Len = "_list_len",
        Push = "push",
        Truncate = "_truncate",
        Copy = "_copy_list",
        ToArray = "_list_to_array",
        FromArray = "to_vec",
    }

    Text(TextOp) {
        Len = "_text_len",
        Split = "_split_text",
        SplitWhitespace = "split_whitespace",
        Lines = "lines",
        Join = "join",
        Trim = "trim",
        Contains = "contains",
        StartsWith = "starts_with",
        EndsWith = "ends_with",
        Replace = "replace",
        Parse = "parse",
        Bytes = "bytes",
        FromBytes = "text",
    }

    File(FileOp) {
        Draw = "_draw",
        LoadAll = "load_all",
        ReadText = "read_text",
        ReadBytes = "read_bytes",
        WriteText = "write_text",
        AppendText = "append_text",
        Beside = "beside",
        Exists = "exists",
        MakeDir = "make_dir",
    }

    Cluster(ClusterOp) {
        World = "world",
        Pe = "pe",
        NumPes = "num_pes",
        Split = "split",
        Region = "region",
        TeamOf = "team",
        Len = "len",
        Local = "local",
        Put = "put",
        PutAll = "put_all",
        Get = "get",
        PutAsync = "put_async",
        GetAsync = "get_async",
        Wait = "wait",
        FetchAdd = "fetch_add",
        Barrier = "barrier",
        Reduce(Binary),
        Gather = "all_gather",
        Broadcast = "broadcast",
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum TileNative {
    Load,
    Transpose,
    Product,
    Store,
}

/// The other natives, by their names in the library.
const OTHERS: &[(&str, Native)] = &[
    ("abs", Native::Unary(Unary::Abs)),
    ("sqrt", Native::Unary(Unary::Sqrt)),
    ("floor", Native::Unary(Unary::Floor)),
    ("ceil", Native::Unary(Unary::Ceil)),
    ("trunc", Native::Unary(Unary::Trunc)),
    ("round", Native::Unary(Unary::Round)),
    ("count_ones", Native::Unary(Unary::CountOnes)),
    ("leading_zeros", Native::Unary(Unary::LeadingZeros)),
    ("trailing_zeros", Native::Unary(Unary::TrailingZeros)),
    ("min", Native::Binary(Binary::Min)),
    ("max", Native::Binary(Binary::Max)),
    ("mul_hi", Native::Binary(Binary::MulHi)),
    ("_fma", Native::Fma),
    ("bitcast", Native::Bitcast),
    ("shape", Native::Shape),
    ("in_kernel", Native::InKernel),
    ("_may_approximate", Native::MayApproximate),
    ("atomic_add", Native::Atomic(Atomic::Update(Binary::Add))),
    ("atomic_sub", Native::Atomic(Atomic::Update(Binary::Sub))),
    ("atomic_min", Native::Atomic(Atomic::Update(Binary::Min))),
    ("atomic_max", Native::Atomic(Atomic::Update(Binary::Max))),
    ("atomic_and", Native::Atomic(Atomic::Update(Binary::And))),
    ("atomic_or", Native::Atomic(Atomic::Update(Binary::Or))),
    ("atomic_xor", Native::Atomic(Atomic::Update(Binary::Xor))),
    ("atomic_swap", Native::Atomic(Atomic::Swap)),
    ("atomic_cas", Native::Atomic(Atomic::CompareSwap)),
    ("atomic_load", Native::Atomic(Atomic::Load)),
    ("atomic_store", Native::Atomic(Atomic::Store)),
    ("fence", Native::Fence),
    ("load_tile", Native::Block(BlockOp::Tile(TileNative::Load))),
    ("transpose", Native::Block(BlockOp::Tile(TileNative::Transpose))),
    ("mma", Native::Block(BlockOp::Tile(TileNative::Product))),
    ("_store_tile", Native::Block(BlockOp::Tile(TileNative::Store))),
    ("all_sum", Native::Cluster(ClusterOp::Reduce(Binary::Add))),
    ("all_min", Native::Cluster(ClusterOp::Reduce(Binary::Min))),
    ("all_max", Native::Cluster(ClusterOp::Reduce(Binary::Max))),
];

impl Native {
    pub(super) fn named(name: &str, arity: usize) -> Native {
        let mut all = GROUPED.iter().chain(OTHERS);
        let nullary = all.clone().find(|(other, _)| arity == 0 && other.strip_suffix("()") == Some(name));
        let entry = nullary.or_else(|| all.find(|(other, _)| *other == name));
        entry.or_bug("a function of the library has no body, and is no native").1
    }
}
