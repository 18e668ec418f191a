//! `.npy` files, through `describe` and `load`. What loads must be the same once it is saved and loaded again.

use super::{Parser, Trial};

pub const NPY: Parser = Parser { name: "npy", corpus, dictionary: DICTIONARY, files: true, run };

const DICTIONARY: &[&str] = &[
    "'<f4'",
    "'>f8'",
    "'|u1'",
    "'|b1'",
    "'>i2'",
    "'<f2'",
    "'|V2'",
    "'|V0'",
    "'|S0'",
    "'|S3'",
    "'<U0'",
    "'>U2'",
    "'|O'",
    "'<M8[ns]'",
    "'<c8'",
    "f4",
    "i8",
    "u1",
    "S4294967295",
    "U4294967295",
    "V4294967295",
    "True",
    "False",
    "None",
    "()",
    "[]",
    "{}",
    "(0,)",
    "(0, 4611686018427387904)",
    "(1, 1, 1, 1, 1, 1, 1)",
    "3L",
    "''",
    "'x'",
    "'\\x'",
    "'\\u12'",
    "'\\U00110000'",
    "('', '|V4')",
    "('x', '<f4', (0,))",
    "('<f4', (2, 3))",
    "[('x', [])]",
    "'offsets': [0, 0]",
    "'itemsize': 0",
    ",",
    ":",
];

const DTYPES: &[&str] = &[
    "'<f4'",
    "'>i2'",
    "'|u1'",
    "'|b1'",
    "'<f8'",
    "'|S3'",
    "'<U2'",
    "('<f4', (3,))",
    "[('x', '<f4'), ('', '|V4'), ('k', '>i2', (2,)), ('name', '<U3')]",
    "[(('title', 'x'), '<f2'), ('inner', [('x', '|u1'), ('k', '<i2', 2)])]",
    "{'names': ['k', 'x'], 'formats': [('<i2', (2,)), '<f4'], 'offsets': [8, 0], 'itemsize': 16, 'aligned': True}",
];

const ITEMS: &str =
    "struct X { x: f32 } struct K { k: [i32; 2], x: f64 } struct N { name: [u8; 8] } struct I { inner: K }";
const ELEMENTS: &[&str] =
    &["f32", "f64", "f64", "i64", "u8", "bool", "bf16", "[f32; 3]", "[u8; 8]", "X", "K", "N", "I"];

fn corpus() -> Vec<String> {
    let layouts = ["False, 'shape': (5,)", "False, 'shape': (2, 3)", "True, 'shape': (3, 2, 3)", "False, 'shape': ()"];
    let headers = |dtype| layouts.map(|layout| format!("{{'descr': {dtype}, 'fortran_order': {layout}, }}\n"));
    DTYPES.iter().flat_map(headers).collect()
}

fn run(trial: &Trial, header: &str) -> Result<(), String> {
    let (dice, version) = (trial.dice, trial.dice.pick(&[1, 1, 2, 3]));
    let len = &header.len().to_le_bytes()[..if version == 1 { 2 } else { 4 }];
    let mut bytes = [&b"\x93NUMPY"[..], &[version, 0], len, header.as_bytes()].concat();
    let zeros = dice.pick(&[0, 75, 100]);
    bytes.extend(
        (0..dice.pick(&[0, 20, 24, 600, 600, 600])).map(|_| if dice.percent(zeros) { 0 } else { dice.bits() as u8 }),
    );
    let at = dice.below(bytes.len());
    match dice.below(20) {
        0 => bytes.truncate(at),
        1 => bytes[at] = dice.bits() as u8,
        2 => bytes[at % 10] = dice.bits() as u8,
        _ => {}
    }
    let path = trial.write("npy", &bytes);
    let described = gk::describe(&path).map(drop).map_err(|error| error.to_string());
    let copy = path.with_extension("copy.npy");
    for _ in 0..if described.is_ok() { 6 } else { 1 } {
        let load = format!("load::<{}, {}>", dice.pick(ELEMENTS), 1 + dice.below(3));
        let loaded = format!("{{ let a = {load}({path:?}); format(\"{{}} {{a}}\", shape(a)) }}");
        if let Ok(shown) = trial.input(ITEMS, &loaded) {
            let again = format!("save({copy:?}, {load}({path:?})); {}", loaded.replace(".npy", ".copy.npy"));
            assert_eq!(trial.input(ITEMS, &again).unwrap(), shown, "{load}");
        }
    }
    described
}
