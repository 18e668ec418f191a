//! How the adjoint of each access reaches its shadow without a race, and if it can, without an atomic operation.

use super::footprint::Footprint;
use super::patterns::{Course, Pattern, Patterns, Polynomial};
use super::source::Source;
use crate::ir::{Kernel, MemoryId, Stmt, StmtId, Value, count_statements, each_statement};
use crate::types::Scalar;
use rustc_hash::FxHashMap;
use std::collections::{BTreeMap, BTreeSet};

/// How far apart the reads of a stencil may be.
const MAX_REACH: i64 = 64;
/// A gather has two copies of the kernel for each shift, and at most so many statements of it in all.
const MAX_GATHER_SIZE: usize = 100_000;

/// A distance in the space, for each axis.
pub type Shift = Vec<i64>;

/// A number is that of a [`Share`].
#[derive(Clone)]
pub enum Route {
    /// No other point reaches this scalar.
    Direct,
    /// The same, and it is one of a few that the point writes, so its adjoint can stay in a cell.
    Own(usize),
    Atomic,
    /// Each point stores its share in an array, which is summed and then added to the shadow.
    Partial(usize),
    /// The point's sum replaces a stale adjoint.
    Stale(usize),
    /// It is read at this shift from the point that collects its adjoint.
    Gathered(usize, Shift),
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Target {
    Input(Value),
    Scalar(Pattern),
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Purpose {
    Own,
    Partial,
    Stale,
    Gathered,
}

/// What a point adds up for one scalar.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Share {
    pub purpose: Purpose,
    pub target: Target,
    pub ty: Scalar,
}

#[derive(Default)]
pub struct Routes {
    /// For the active accesses to the launch's buffers.
    pub sites: FxHashMap<StmtId, Route>,
    pub shares: Vec<Share>,
    numbers: FxHashMap<Share, usize>,
    pub shifts: BTreeSet<Shift>,
    pub footprints: Vec<Footprint>,
    /// Whether a point changes the adjoints of what it wrote.
    pub changes_outputs: bool,
}

struct Site<'s> {
    statement: &'s Stmt,
    pattern: Option<Pattern>,
    ty: Scalar,
}

impl Site<'_> {
    fn writes(&self) -> bool {
        !matches!(self.statement, Stmt::Load(..))
    }

    fn owner(&self, kernel: &Kernel) -> Option<Vec<(usize, &Polynomial)>> {
        // With no axes there is one point, which owns everything.
        if kernel.space.axes.is_empty() { Some(vec![]) } else { self.pattern.as_ref()?.owner(kernel) }
    }

    fn pointwise(&self, kernel: &Kernel) -> Option<&Pattern> {
        self.pattern.as_ref().filter(|pattern| pattern.is_pointwise(kernel))
    }

    /// The differences of its indices from those of `other`, if they are constants.
    fn distances(&self, other: &Site, kernel: &Kernel) -> Option<Vec<i64>> {
        let pairs = self.pointwise(kernel)?.indices.iter().zip(&other.pointwise(kernel)?.indices);
        pairs.map(|(own, other)| own.distance(other)).collect()
    }

    /// The shift at which `first` reads the same element, and the scalar without that shift.
    fn as_neighbour(&self, first: &Site, kernel: &Kernel) -> Option<(Pattern, Shift)> {
        let (mut pattern, mut shift) = (self.pattern.clone()?, vec![None; kernel.space.axes.len()]);
        for (index, distance) in pattern.indices.iter_mut().zip(self.distances(first, kernel)?) {
            if let Course::Along { axis, factor } = index.course(kernel) {
                let is_near = factor.unsigned_abs() == 1 && (-MAX_REACH..=MAX_REACH).contains(&distance);
                (is_near && shift[axis].replace(distance * factor).is_none()).then_some(())?;
                *index = index.clone().shifted(-distance);
            }
        }
        Some((pattern, shift.into_iter().collect::<Option<_>>()?))
    }
}

/// The one scalar that all these reach, if they do.
fn common<'s>(sites: &'s [Site]) -> Option<(&'s Pattern, Scalar)> {
    let (pattern, ty) = (sites[0].pattern.as_ref()?, sites[0].ty);
    sites.iter().all(|site| site.pattern.as_ref() == Some(pattern) && site.ty == ty).then_some((pattern, ty))
}

/// The statements that every point reaches, unless it faults.
pub fn unconditional(kernel: &Kernel) -> impl Iterator<Item = &Stmt> {
    kernel.body.iter().take_while(|statement| !statement.may_leave())
}

impl Routes {
    pub fn of(source: &Source, may_gather: bool) -> Routes {
        let (kernel, mut routes) = (&source.kernel, Routes::default());
        let (mut patterns, mut by_memory) = (Patterns::new(kernel), BTreeMap::<MemoryId, Vec<Site>>::new());
        each_statement(&kernel.body, &mut |statement| {
            if let Some(address) = source.active_address(statement).filter(|it| kernel.memory(it.memory).is_global()) {
                let (Stmt::Load(value, _) | Stmt::Store(_, value) | Stmt::Atomic { result: value, .. }) = statement
                else {
                    return;
                };
                let site = Site { statement, pattern: patterns.of(address), ty: kernel.graph.ty(*value) };
                by_memory.entry(address.memory).or_default().push(site);
            }
        });
        for (value, _) in source.active_inputs() {
            routes.share(Purpose::Partial, Target::Input(value), kernel.graph.ty(value));
        }
        let (written, read): (Vec<_>, Vec<_>) = by_memory.values().partition(|sites| sites.iter().any(Site::writes));
        // A gather runs each point several times, so it may not change the adjoints of what is written.
        let is_repeatable = written.iter().filter(|sites| routes.add_written(sites, source)).count() == written.len();
        read.iter().for_each(|sites| routes.add_read(sites, source, may_gather && is_repeatable));
        let centre = routes.centre(kernel);
        for sites in &read {
            let mut shares = sites.iter().map(|site| match routes.sites[&StmtId::of(site.statement)] {
                Route::Gathered(share, _) => Some(share),
                _ => None,
            });
            if let Some(Some(first)) = shares.next()
                && shares.all(|share| share == Some(first))
                && let Share { target: Target::Scalar(pattern), ty, .. } = &routes.shares[first]
            {
                routes.footprints.extend(Footprint::of(source, (pattern, *ty), &centre, false));
            }
        }
        let is_too_large = (2 * routes.shifts.len()).saturating_mul(count_statements(&kernel.body)) > MAX_GATHER_SIZE;
        if is_too_large { Routes::of(source, false) } else { routes }
    }

    /// The least and the greatest shift along an axis. That of zero is always among them.
    pub fn reach(&self, axis: usize) -> (i64, i64) {
        self.shifts.iter().fold((0, 0), |(low, high), shift| (low.min(shift[axis]), high.max(shift[axis])))
    }

    /// The shift in the middle of all.
    pub fn centre(&self, kernel: &Kernel) -> Shift {
        (0..kernel.space.axes.len()).map(|axis| self.reach(axis)).map(|(low, high)| low.midpoint(high)).collect()
    }

    pub fn share(&mut self, purpose: Purpose, target: Target, ty: Scalar) -> usize {
        *self.numbers.entry(Share { purpose, target, ty }).or_insert_with_key(|share| {
            self.shares.push(share.clone());
            self.shares.len() - 1
        })
    }

    /// The shares of one purpose, with their numbers.
    pub fn shares_for(&self, purpose: Purpose) -> impl Iterator<Item = (usize, &Share)> {
        self.shares.iter().enumerate().filter(move |(_, share)| share.purpose == purpose)
    }

    fn add(&mut self, site: &Site, route: Route) {
        self.sites.insert(StmtId::of(site.statement), route);
    }

    fn add_shared(&mut self, site: &Site, kernel: &Kernel) {
        let pattern = site.pointwise(kernel).map(|pattern| Target::Scalar(pattern.clone()));
        let route = pattern.map_or(Route::Atomic, |it| Route::Partial(self.share(Purpose::Partial, it, site.ty)));
        self.add(site, route);
    }

    /// Notes the footprint of sites that all reach one scalar, and gives that if it is stale.
    fn add_footprint<'s>(&mut self, sites: &'s [Site], source: &Source) -> Option<&'s Pattern> {
        let (scalar, unshifted) = (common(sites)?, vec![0; source.kernel.space.axes.len()]);
        self.footprints.push(Footprint::of(source, scalar, &unshifted, sites[0].writes())?);
        source.request.is_stale(source.kernel.memory(scalar.0.memory)).then_some(scalar.0)
    }

    fn add_read(&mut self, sites: &[Site], source: &Source, may_gather: bool) {
        let (kernel, owner) = (&source.kernel, sites[0].owner(&source.kernel));
        let neighbours = || sites.iter().map(|site| site.as_neighbour(&sites[0], kernel)).collect::<Option<Vec<_>>>();
        if owner.is_some() && sites.iter().all(|site| site.owner(kernel) == owner) {
            let stale = self.add_footprint(sites, source).map(|pattern| Target::Scalar(pattern.clone()));
            let route = stale.map_or(Route::Direct, |it| Route::Stale(self.share(Purpose::Stale, it, sites[0].ty)));
            sites.iter().for_each(|site| self.add(site, route.clone()));
        } else if let Some(neighbours) = neighbours().filter(|_| may_gather) {
            for (site, (pattern, shift)) in sites.iter().zip(neighbours) {
                let share = self.share(Purpose::Gathered, Target::Scalar(pattern), site.ty);
                self.shifts.insert(shift.clone());
                self.add(site, Route::Gathered(share, shift));
            }
        } else {
            sites.iter().for_each(|site| self.add_shared(site, kernel));
        }
    }

    /// Says whether a point can run without changing this shadow.
    fn add_written(&mut self, sites: &[Site], source: &Source) -> bool {
        let Some(first) = sites.iter().find(|site| site.writes()) else { return true };
        let (kernel, owner) = (&source.kernel, first.owner(&source.kernel));
        let is_own = |site: &Site| owner.is_some() && site.owner(kernel) == owner;
        let is_near = |site: &Site| site.distances(first, kernel).is_some();
        if sites.iter().all(|site| is_own(site) && is_near(site)) {
            for (site, pattern) in sites.iter().filter_map(|site| Some((site, site.pattern.clone()?))) {
                let share = self.share(Purpose::Own, Target::Scalar(pattern), site.ty);
                self.add(site, Route::Own(share));
            }
            let is_store = |site: &Site| matches!(site.statement, Stmt::Store(..));
            let is_certain = |site: &Site| unconditional(kernel).any(|it| std::ptr::eq(it, site.statement));
            if first.statement.memories().any(|id| source.request.varies(kernel.memory(id))) {
                let is_replaced = sites.iter().all(is_store) && is_certain(first);
                self.changes_outputs |= !is_replaced || self.add_footprint(sites, source).is_none();
            }
            return true;
        }
        // What a point reads of another's elements is not written, or the kernel would have a race.
        let is_owned = sites.iter().all(|site| is_own(site) || !site.writes() && owner.is_some() && is_near(site));
        for site in sites {
            match (site.writes() || is_owned && is_own(site), is_owned) {
                (true, _) => self.add(site, Route::Direct),
                (false, true) => self.add_shared(site, kernel),
                (false, false) => self.add(site, Route::Atomic),
            }
        }
        sites.iter().all(|site| matches!(site.statement, Stmt::Atomic { .. }))
    }
}
