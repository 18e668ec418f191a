//! Launches of a kernel. Each changes some arguments of the one before, and prints all the memory around its outputs.

use super::marks::{INPUT_END, SERIAL, optional, typed};
use super::turns::Turn;
use super::types::{self, Ty, fields, is_integer};
use super::{Dice, Generator, Theme};

/// The length of the prelude's arrays.
const POOL: usize = 1 << 13;
/// A loop of so many launches ends in a few CUDA graphs.
const REPEATS: usize = 400;

/// An extent, from the numbered dimensions that a launch chooses.
#[derive(Clone, Copy, PartialEq)]
pub enum Extent {
    Of(usize),
    Padded(usize),
    Product(usize, usize),
    Constant(usize),
    /// One that the kernel does not name.
    Short,
}

impl Extent {
    pub fn text(self) -> String {
        match self {
            Extent::Of(at) => format!("n{at}"),
            Extent::Padded(at) => format!("(n{at} + 2)"),
            Extent::Product(a, b) => format!("(n{a} * n{b})"),
            Extent::Constant(len) => format!("{len}i64"),
            Extent::Short => "_".into(),
        }
    }

    fn len(self, dimensions: &[usize]) -> usize {
        match self {
            Extent::Of(at) => dimensions[at],
            Extent::Padded(at) => dimensions[at] + 2,
            Extent::Product(a, b) => dimensions[a] * dimensions[b],
            Extent::Constant(len) => len,
            Extent::Short => 1 + dimensions[0] % 5,
        }
    }
}

pub enum Argument {
    View {
        name: String,
        ty: Ty,
        extents: Vec<Extent>,
        writable: bool,
    },
    Plain(Ty),
    /// An array and a value of this type.
    Bundle(Ty, Extent),
    /// An `i64` near zero.
    Small,
    Counter(String, Ty),
    /// It captures a variable of this type.
    Closure(Ty, String),
}

pub struct Signature {
    pub params: Vec<String>,
    pub arguments: Vec<Argument>,
    pub dimensions: usize,
    /// The first so many dimensions are those of the space.
    pub rank: usize,
}

impl Signature {
    pub fn add(&mut self, param: String, argument: Argument) {
        self.params.push(param);
        self.arguments.push(argument);
    }

    fn fits_the_pools(&self, dimensions: &[usize]) -> bool {
        self.arguments.iter().all(|argument| match argument {
            Argument::View { extents, .. } => {
                extents.iter().map(|it| it.len(dimensions).max(1)).product::<usize>() <= POOL
            }
            Argument::Bundle(_, extent) => extent.len(dimensions) <= POOL,
            _ => true,
        })
    }
}

/// The text that an argument adds before a call, in it and after it.
#[derive(Default)]
struct Passed([String; 3]);

/// A view of some shape into one of the prelude's arrays, or into a copy of a part of it.
fn view(dice: &Dice, name: &str, ty: Ty, shape: &[usize], writable: bool) -> Passed {
    let holders =
        ["Pixel", "Mixed"].into_iter().flat_map(|whole| fields(whole).iter().map(move |field| (whole, field)));
    let holders: Vec<_> = holders.filter(|(_, (_, field))| *field == ty).collect();
    let (pool, field) = match &holders[..] {
        _ if name.starts_with("small") => ("small", String::new()),
        [_, ..] if dice.percent(15) => {
            Some(dice.pick(&holders)).map(|(whole, (name, _))| (whole, format!(".{name}"))).unwrap()
        }
        _ => (ty, String::new()),
    };
    let turn = Turn::new(dice, 25, shape, writable);
    let shape = &turn.stored();
    let (mut whole, mut slices, is_plain) = (Vec::new(), Vec::new(), dice.percent(55));
    for len in shape {
        let (start, step) = if is_plain { (0, 1) } else { (dice.pick(&[0, 0, 1, 4]), dice.pick(&[1, 1, 1, 2, 3])) };
        let end = start + len * step;
        whole.push(if is_plain { end } else { dice.pick(&[end, end + 1, end.next_multiple_of(16)]) });
        slices.push(format!("{start}..{end}{}", if step == 1 { String::new() } else { format!(" step {step}") }));
    }
    if !is_plain && dice.percent(15) {
        whole.push(2);
        slices.push(dice.below(2).to_string());
    }
    let (before, size) = (dice.pick(&[0, 16, 16, 16, 1, 2, 3]), whole.iter().product::<usize>());
    let (start, end, source) = match POOL.checked_sub(before + size + 4) {
        Some(room) => Some(dice.below(room + 1) / 16 * 16)
            .map(|at| (before, before + size, format!("{at}..{}", at + before + size + 4)))
            .unwrap(),
        None => {
            (whole, slices) = (shape.to_vec(), vec!["..".into()]);
            (0, shape.iter().product(), "..".into())
        }
    };
    let (source, shaped) =
        (format!("all_{pool}[{source}]"), format!("[{start}..{end}], {whole:?})[{}]{field}", slices.join(", ")));
    Passed(if writable {
        let view = turn.of(format!("reshape(whole_{name}{shaped}"));
        let making = format!("let whole_{name} = copy({source}); let mut {name} = {view};\n");
        [making, format!("&mut {name}"), optional(&format!("show(whole_{name});\n"))]
    } else {
        [String::new(), turn.of(format!("reshape({source}{shaped}")), String::new()]
    })
}

impl Generator {
    fn dimension(&self, signature: &Signature, at: usize) -> usize {
        let (in_space, is_last) = (at < signature.rank, at + 1 == signature.rank);
        let choices: &[usize] = match self.theme {
            _ if self.dice.percent(if self.theme == Theme::Bounds { 4 } else { 1 }) => &[0],
            Theme::Blocks if in_space => &[1, 2, 3],
            // These launches are shared between threads. Each loop may be as long as the axis.
            Theme::Stencil | Theme::Arithmetic if is_last && self.loops == 0 && self.dice.percent(12) => &[1500, 4099],
            Theme::Stencil | Theme::Arithmetic if is_last && self.loops == 1 && self.dice.percent(4) => &[700],
            Theme::Stencil if is_last && at == 0 => &[3, 16, 33, 64, 127, 130, 256, 259, 515],
            Theme::Stencil if is_last => &[4, 8, 17, 32, 35, 64, 130],
            Theme::Stencil if in_space => &[1, 2, 4, 5, 9],
            _ if in_space && !is_last => &[1, 2, 3, 4],
            _ if in_space && at > 0 => &[1, 2, 3, 5, 8, 9, 17],
            Theme::Bounds => &[1, 1, 2, 3, 4, 5, 7, 8, 9, 16, 17, 20, 33],
            _ => &[1, 3, 4, 8, 13, 16, 19, 32, 37],
        };
        self.dice.pick(choices)
    }

    fn pass(&self, argument: &Argument, dice: &Dice, dimensions: &[usize]) -> Passed {
        let near = |by: usize| {
            (dice.pick(&[0, 0, dice.pick(dimensions), dice.below(9)]) + dice.below(2 * by + 1)) as i128 - by as i128
        };
        let value = match argument {
            Argument::View { name, ty, extents, writable } => {
                let shape: Vec<usize> = extents.iter().map(|extent| extent.len(dimensions)).collect();
                return view(dice, name, ty, &shape, *writable);
            }
            Argument::Counter(name, ty) => {
                let making = format!("let mut {name} = {};\n", types::literal(dice, ty));
                return Passed([making, format!("&mut {name}"), optional(&format!("print({name});\n"))]);
            }
            Argument::Closure(ty, text) => {
                return Passed([
                    format!("let captured = {};\n", types::literal(dice, ty)),
                    text.clone(),
                    String::new(),
                ]);
            }
            Argument::Bundle(ty, extent) => {
                let Passed([_, data, _]) = view(dice, "data", ty, &[extent.len(dimensions)], false);
                format!("Bundle::<{ty}>({data}, {})", typed(ty, &types::literal(dice, ty)))
            }
            Argument::Small => typed("i64", &types::integer("i64", near(1).min(40))),
            Argument::Plain(ty) if is_integer(ty) && dice.percent(60) => typed(ty, &types::integer(ty, near(2))),
            Argument::Plain(ty) if is_integer(ty) => typed(ty, &types::edge(dice, ty)),
            Argument::Plain(ty) => typed(ty, &types::literal(dice, ty)),
        };
        Passed([String::new(), value, String::new()])
    }

    pub fn launches(&self, signature: &Signature) -> String {
        let mut seeds: Vec<u64> = signature.arguments.iter().map(|_| self.dice.bits()).collect();
        let mut dimensions: Vec<usize> = (0..signature.dimensions).map(|at| self.dimension(signature, at)).collect();
        let mut text = String::new();
        for _ in 0..if self.theme == Theme::Bounds { 10 } else { 2 } {
            while !signature.fits_the_pools(&dimensions) {
                dimensions[self.dice.below(signature.dimensions)] /= 2;
            }
            let pass = |(argument, seed): (&Argument, &u64)| self.pass(argument, &Dice::new(*seed), &dimensions);
            let passed: Vec<Passed> = signature.arguments.iter().zip(&seeds).map(pass).collect();
            let joined = |part: usize, by: &str| passed.iter().map(|it| &it.0[part][..]).collect::<Vec<_>>().join(by);
            let (making, call, showing) = (joined(0, ""), format!("k{SERIAL}({});", joined(1, ", ")), joined(2, ""));
            let is_repeated = self.loops <= 1 && dimensions.iter().product::<usize>() <= 64 && self.dice.percent(3);
            let again =
                if is_repeated { optional(&format!("for _ in 0..{REPEATS} {{ {call} }}\n")) } else { String::new() };
            text += &optional(&format!("{{\n{making}{call}\nsync();\n{again}{showing}}}\n{INPUT_END}"));
            for (seed, argument) in seeds.iter_mut().zip(&signature.arguments) {
                if self.dice.percent(if matches!(argument, Argument::View { .. }) { 10 } else { 60 }) {
                    *seed = self.dice.bits();
                }
            }
            for (at, dimension) in dimensions.iter_mut().enumerate() {
                if self.dice.percent(40) {
                    *dimension = self.dimension(signature, at);
                }
            }
        }
        text
    }
}
