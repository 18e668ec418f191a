//! The functions that the library declares without a body.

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
    /// A function of the application, by the serial of its declaration.
    Registered(u64),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Query {
    SizeOf,
    AlignOf,
    OffsetOf,
    IsFloat,
    IsSigned,
    IsInteger,
}

/// A GPU's approximate `f32` instructions.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Approximation {
    Exp2,
    Log2,
    Sin,
    Cos,
    Rsqrt,
    Tanh,
    Sqrt,
    Reciprocal,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum BlockOp {
    Barrier,
    WarpBarrier,
    Thread,
    BlockSize,
    Shuffle,
    Ballot,
    RequireWholeWarps,
    RequireBlockUniform,
    RequireWarpUniform,
    BlockUniform,
    WarpUniform,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum HostOp {
    Zeros,
    Empty,
    Reshape,
    Reinterpret,
    CurrentDevice,
    NamedDevice,
    IsCpu,
    To,
    Stream,
    Sync,
    Clock,
    SetCache,
    EmptyCache,
    Stats,
    Seed,
    NextRandom,
    Load,
    Save,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ClusterOp {
    World,
    Pe,
    NumPes,
    Split,
    Region,
    TeamOf,
    Len,
    Local,
    Put,
    PutAll,
    Get,
    PutAsync,
    GetAsync,
    Wait,
    FetchAdd,
    Barrier,
    Reduce(Binary),
    Gather,
    Broadcast,
}

impl Native {
    pub fn named(name: &str, arity: usize) -> Option<Native> {
        let update = |op: Binary| Native::Atomic(Atomic::Update(op));
        Some(match name {
            "abs" => Native::Unary(Unary::Abs),
            "sqrt" => Native::Unary(Unary::Sqrt),
            "floor" => Native::Unary(Unary::Floor),
            "ceil" => Native::Unary(Unary::Ceil),
            "trunc" => Native::Unary(Unary::Trunc),
            "round" => Native::Unary(Unary::Round),
            "count_ones" => Native::Unary(Unary::CountOnes),
            "leading_zeros" => Native::Unary(Unary::LeadingZeros),
            "trailing_zeros" => Native::Unary(Unary::TrailingZeros),
            "min" => Native::Binary(Binary::Min),
            "max" => Native::Binary(Binary::Max),
            "mul_hi" => Native::Binary(Binary::MulHi),
            "_fma" => Native::Fma,
            "bitcast" => Native::Bitcast,
            "shape" => Native::Shape,
            "in_kernel" => Native::InKernel,
            "_may_approximate" => Native::MayApproximate,
            "_approximate_exp2" => Native::Approximate(Approximation::Exp2),
            "_approximate_log2" => Native::Approximate(Approximation::Log2),
            "_approximate_sin" => Native::Approximate(Approximation::Sin),
            "_approximate_cos" => Native::Approximate(Approximation::Cos),
            "_approximate_rsqrt" => Native::Approximate(Approximation::Rsqrt),
            "_approximate_tanh" => Native::Approximate(Approximation::Tanh),

            "size_of" => Native::Query(Query::SizeOf),
            "align_of" => Native::Query(Query::AlignOf),
            "offset_of" => Native::Query(Query::OffsetOf),
            "is_float" => Native::Query(Query::IsFloat),
            "is_signed" => Native::Query(Query::IsSigned),
            "is_integer" => Native::Query(Query::IsInteger),

            "atomic_add" => update(Binary::Add),
            "atomic_sub" => update(Binary::Sub),
            "atomic_min" => update(Binary::Min),
            "atomic_max" => update(Binary::Max),
            "atomic_and" => update(Binary::And),
            "atomic_or" => update(Binary::Or),
            "atomic_xor" => update(Binary::Xor),
            "atomic_swap" => Native::Atomic(Atomic::Swap),
            "atomic_cas" => Native::Atomic(Atomic::CompareSwap),
            "atomic_load" => Native::Atomic(Atomic::Load),
            "atomic_store" => Native::Atomic(Atomic::Store),
            "fence" => Native::Fence,

            "barrier" if arity == 0 => Native::Block(BlockOp::Barrier),
            "_warp_barrier" => Native::Block(BlockOp::WarpBarrier),
            "thread" => Native::Block(BlockOp::Thread),
            "block_size" => Native::Block(BlockOp::BlockSize),
            "_shuffle" => Native::Block(BlockOp::Shuffle),
            "_ballot" => Native::Block(BlockOp::Ballot),
            "_require_whole_warps" => Native::Block(BlockOp::RequireWholeWarps),
            "_require_block_uniform" => Native::Block(BlockOp::RequireBlockUniform),
            "_require_warp_uniform" => Native::Block(BlockOp::RequireWarpUniform),
            "_block_uniform" => Native::Block(BlockOp::BlockUniform),
            "_warp_uniform" => Native::Block(BlockOp::WarpUniform),
            _ => return HostOp::named(name, arity).map(Native::Host).or(ClusterOp::named(name).map(Native::Cluster)),
        })
    }
}

impl HostOp {
    fn named(name: &str, arity: usize) -> Option<HostOp> {
        Some(match name {
            "zeros" => HostOp::Zeros,
            "empty" => HostOp::Empty,
            "reshape" => HostOp::Reshape,
            "reinterpret" => HostOp::Reinterpret,
            "device" if arity == 0 => HostOp::CurrentDevice,
            "device" => HostOp::NamedDevice,
            "is_cpu" => HostOp::IsCpu,
            "to" => HostOp::To,
            "stream" => HostOp::Stream,
            "sync" => HostOp::Sync,
            "clock" => HostOp::Clock,
            "set_cache" => HostOp::SetCache,
            "empty_cache" => HostOp::EmptyCache,
            "stats" => HostOp::Stats,
            "seed" => HostOp::Seed,
            "_next_random" => HostOp::NextRandom,
            "_load" => HostOp::Load,
            "save" => HostOp::Save,
            _ => return None,
        })
    }
}

impl ClusterOp {
    fn named(name: &str) -> Option<ClusterOp> {
        Some(match name {
            "world" => ClusterOp::World,
            "pe" => ClusterOp::Pe,
            "num_pes" => ClusterOp::NumPes,
            "split" => ClusterOp::Split,
            "region" => ClusterOp::Region,
            "team" => ClusterOp::TeamOf,
            "len" => ClusterOp::Len,
            "local" => ClusterOp::Local,
            "put" => ClusterOp::Put,
            "put_all" => ClusterOp::PutAll,
            "get" => ClusterOp::Get,
            "put_async" => ClusterOp::PutAsync,
            "get_async" => ClusterOp::GetAsync,
            "wait" => ClusterOp::Wait,
            "fetch_add" => ClusterOp::FetchAdd,
            "barrier" => ClusterOp::Barrier,
            "all_sum" => ClusterOp::Reduce(Binary::Add),
            "all_min" => ClusterOp::Reduce(Binary::Min),
            "all_max" => ClusterOp::Reduce(Binary::Max),
            "all_gather" => ClusterOp::Gather,
            "broadcast" => ClusterOp::Broadcast,
            _ => return None,
        })
    }
}
