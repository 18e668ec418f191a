//! `.npy` files, the archives of named arrays, and dtypes.

use super::*;
use crate::formats::{dtype_of, type_of_dtype};
use std::io::{Cursor, Write};
use zip::CompressionMethod;

fn npy_bytes(descr: &str, fortran_order: &str, shape: &str, data: &[u8]) -> Vec<u8> {
    let header = format!("{{'descr': {descr}, 'fortran_order': {fortran_order}, 'shape': {shape}, }}\n");
    [b"\x93NUMPY\x03\x00", &(header.len() as u32).to_le_bytes()[..], header.as_bytes(), data].concat()
}

fn npy(descr: &str, shape: &str, data: &[u8]) -> TestFile {
    TestFile::new("a.npy", npy_bytes(descr, "False", shape, data))
}

#[test]
fn big_endian_values_widen() {
    let file = npy("'>i2'", "(2L,)", &[1, 2, 0xff, 0xfe]);
    assert_eq!(file.load(&I64, 1).text(), "[2] 258 -2");
    assert_eq!(file.load(&F32, 1).text(), "[2] 258.0 -2.0");
}

#[test]
fn a_type_that_loses_some_value_is_refused() {
    for (descr, element) in [("'<f8'", F32), ("'<i4'", F32), ("'<i8'", F64), ("'|i1'", U16), ("'|u1'", BOOL)] {
        npy(descr, "(0,)", &[]).assert_refused(&element, 1, "cannot hold every");
    }
}

#[test]
fn fortran_order_is_undone_across_chunks() {
    for [a, b, c] in [[2, 3, 4], [1, 5, 3], [70_001, 1, 2], [300, 70, 5]] {
        let in_file = (0..a * b * c).map(|index: i32| index % a * b * c + index / a % b * c + index / a / b);
        let data: Vec<_> = in_file.flat_map(i32::to_le_bytes).collect();
        let file = TestFile::new("a.npy", npy_bytes("'<i4'", "True", &format!("({a}, {b}, {c})"), &data));
        assert!(file.load(&I32, 3).bytes.into_iter().eq((0..a * b * c).flat_map(i32::to_le_bytes)));
        let widened = file.load(&fixed(I64, c as usize), 2).bytes;
        assert!(widened.into_iter().eq((0..i64::from(a * b * c)).flat_map(i64::to_le_bytes)));
    }
}

#[test]
fn fields_match_by_name_and_others_are_skipped() {
    let descr = "[('when', '<M8[s]'), ('Unit Price', '>u2', (2,)), ('in', [('x', '|u1')]), ('θ', '|S2'), ('u', '<U1')]";
    let file = npy(descr, "(1,)", &[9, 9, 9, 9, 9, 9, 9, 9, 0, 1, 0, 2, 3, b'a', b'b', 0xe9, 0, 0, 0]);
    let inner = record(&[("x", I32)]);
    let ty = record(&[("θ", fixed(U8, 3)), ("in_", inner), ("unit_price", fixed(I32, 2)), ("u", fixed(U8, 2))]);
    let expected = "[1] S { θ: [97, 98, 0], in_: S { x: 3 }, unit_price: [1, 2], u: [195, 169] }";
    assert_eq!(file.load(&ty, 1).text(), expected);
    file.assert_refused(&record(&[("in_", record(&[("y", U8)]))]), 1, "`in_` has no field `y`");
    file.assert_refused(&record(&[("u", fixed(U8, 1))]), 1, "too many for [u8; 1]");
    let script = file.describe();
    assert!(script.contains("    unit_price: [u16; 2],\n    in_: RowIn,\n"), "{script}");
    assert!(script.ends_with("let a = load::<Row>(\"a.npy\");  // shape [1]\n"), "{script}");
}

#[test]
fn short_text_takes_nothing_from_the_bytes_after_it() {
    let file = npy("[('name', '|S1'), ('other', '|u1')]", "(1,)", b"ab");
    assert_eq!(file.load(&record(&[("name", fixed(U8, 2))]), 1).bytes, b"a\0");
}

#[test]
fn padding_and_bools_are_made_canonical_both_ways() {
    let ty = record(&[("ok", BOOL), ("n", U16)]);
    assert!(TestFile::saved("a.npy", &ty, &[1], &[7, 9, 1, 2]).contents().ends_with(b"\n\x01\0\x01\x02"));
    assert_eq!(npy(&dtype_of(&ty), "(1,)", &[7, 9, 1, 2]).load(&ty, 1).bytes, [1, 0, 1, 2]);
}

#[test]
fn every_kind_of_element_comes_back() {
    let pair = Type::tuple(vec![U16, fixed(U8, 2)]).unwrap();
    let nested = record(&[("é", fixed(pair.clone(), 2)), ("none", fixed(F32, 0))]);
    for element in [Type::Scalar(Scalar::BF16), fixed(fixed(F32, 3), 2), pair, nested, Type::unit()] {
        let data: Vec<_> = (0..element.size() as u8 * 6).collect();
        let file = TestFile::saved("a.npy", &element, &[2, 3], &data);
        let loaded = file.load(&element, 2);
        assert_eq!((file.contents().len() - data.len()) % 64, 0);
        assert_eq!((loaded.shape, loaded.bytes), (vec![2, 3], data));
    }
}

#[test]
fn a_header_that_does_not_fit_is_refused() {
    npy(&"[".repeat(100_000), "(1,)", &[]).assert_refused(&F32, 1, "malformed");
    npy(&format!("[('a', '<f4', ({}))]", "1,".repeat(100_000)), "(1,)", &[]).assert_refused(&F32, 1, "too deeply");
}

#[test]
fn damaged_headers_never_panic() {
    let descr = "[('a', '>i2', (2, 1)), ('', '|V2'), (('t', 'b'), [('c', '<U1'), ('d', '|S2')], 2)]";
    let file = TestFile::new("a.npy", npy_bytes(descr, "True", "(2, 3)", &[0; 200]));
    let inner = record(&[("c", fixed(U8, 4)), ("d", fixed(U8, 2))]);
    let ty = record(&[("a", fixed(fixed(I32, 1), 2)), ("b", fixed(inner, 2))]);
    let insertions = ["0", "9", "4294967295", "18446744073709551615", "(", "[", "{", "'", "\\u", ",", "é", "()"];
    file.assert_survives_damage(&ty, 2, 3000, &insertions);
}

#[test]
fn dtypes_go_both_ways() {
    let ty = record(&[("tag", U8), ("at", fixed(F32, 3)), ("ok", BOOL)]);
    let descr = "[('tag', '|u1'), ('', '|V3'), ('at', '<f4', (3,)), ('ok', '|b1'), ('', '|V3')]";
    let dict = "{'names': ['tag', 'at', 'ok'], 'formats': ['u1', ('<f4', (3,)), '?'], 'offsets': [0, 4, 16], \
                'itemsize': 20, 'aligned': True}";
    assert_eq!(dtype_of(&ty), descr);
    assert_eq!(type_of_dtype("S", descr).unwrap(), ty);
    assert_eq!(type_of_dtype("S", dict).unwrap(), ty);
    assert_eq!(type_of_dtype("S", "<f4").unwrap(), F32);
    assert_eq!(type_of_dtype("S", &dtype_of(&fixed(F32, 2))).unwrap(), fixed(F32, 2));
}

fn npz(method: CompressionMethod, arrays: &[(&str, Vec<u8>)]) -> TestFile {
    let mut zip = zip::ZipWriter::new(Cursor::new(Vec::new()));
    for (name, bytes) in arrays {
        zip.start_file(*name, zip::write::SimpleFileOptions::default().compression_method(method)).unwrap();
        zip.write_all(bytes).unwrap();
    }
    TestFile::new("a.npz", zip.finish().unwrap().into_inner())
}

#[test]
fn an_archive_gives_arrays_by_name() {
    let array = |data| npy_bytes("'|u1'", "False", "(2,)", data);
    for method in [CompressionMethod::Stored, CompressionMethod::Deflated] {
        let file = npz(method, &[("x.npy", array(&[1, 2])), ("y.npy", array(&[3, 4]))]);
        assert_eq!(load(&file.path, Some("y"), &U8, 1).unwrap().text(), "[2] 3 4");
        assert!(load(&file.path, Some("z"), &U8, 1).unwrap_err().contains("it has `x`, `y`"));
        assert!(file.describe().ends_with("let y = load::<u8, 1>(\"a.npz\", \"y\");  // shape [2]\n"));
        npz(method, &[("x.npy", array(&[1, 2]))]).assert_survives_damage(&U8, 1, 300, &["\u{7f}\u{7f}\u{7f}\u{7f}"]);
    }
}

#[test]
fn an_archive_with_a_wrong_checksum_is_refused() {
    let mut bytes = npz(CompressionMethod::Stored, &[("x.npy", npy_bytes("'|u1'", "False", "(2,)", b"@@"))]).contents();
    let index = bytes.windows(3).position(|window| window == b"\n@@").unwrap();
    bytes[index + 1] = 0;
    TestFile::new("a.npz", bytes).assert_refused(&U8, 1, "checksum");
}

#[test]
fn a_tensor_loads_from_its_own_offset() {
    let header = r#"{"b":{"dtype":"BF16","shape":[],"data_offsets":[1,3]},
                     "a":{"dtype":"BOOL","shape":[1],"data_offsets":[0,1]}}"#;
    let bytes = [&(header.len() as u64).to_le_bytes()[..], header.as_bytes(), &[1, 0xc0, 0x3f]].concat();
    let file = TestFile::new("a.safetensors", &bytes);
    assert_eq!(load(&file.path, Some("b"), &F32, 1).unwrap().text(), "[1] 1.5");
    assert_eq!(load(&file.path, Some("a"), &BOOL, 1).unwrap().text(), "[1] true");
    TestFile::new("a.safetensors", &bytes[..bytes.len() - 1]).assert_refused(&F32, 1, "cut short");
}
