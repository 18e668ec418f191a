use super::*;

fn csv(contents: impl AsRef<[u8]>) -> TestFile {
    TestFile::new("a.csv", contents)
}

fn item() -> Type {
    record(&[("name", fixed(U8, 5)), ("unit_price", F64), ("count", I32)])
}

fn padded(texts: &[&str], capacity: usize) -> Vec<u8> {
    texts.iter().flat_map(|text| text.bytes().chain(std::iter::repeat(0)).take(capacity)).collect()
}

const CLEAN: &str = "name,unit_price,count\ncafé,1234.5,2\ntea,,-3\n";

#[test]
fn resaved_forms_give_the_clean_result() {
    let expected = csv(CLEAN).load(&item(), 1).text();
    assert!(expected.contains("[99, 97, 102, 195, 169], unit_price: 1234.5, count: 2"), "{expected}");
    let forms = [
        "\u{feff}name,unit_price,count\r\ncafé,1234.5,2\r\n\r\n,,\r\ntea,NA,-3\r\n\u{1a}",
        "name,unit_price,count\rcafé,1234.5,2\rtea,#N/A,-3",
        "Prices; May\n\nName;Unit Price;COUNT\ncafé;1.234,5;2\ntea;;−3\n",
        "sep=:\nname:UnitPrice:count\ncafé:1 234,5:2.0\ntea::-3\n",
        "\"Big\" list,,\n name , \"unit-price\" ,count\n café , \"1,234.5\" , +2\n# later\ntea,,-3\n",
        "\tcount\tname\tunit_price\t\n0\t2\tcafé\t1.2345E+03\t\n1\t-3\ttea\t\t\n",
        "name,unit_price,count\ncafé,1234.5,2,\ntea,,-3,\n",
        "name|unit_price|count\ncafé|1'234.5|2\ntea||-3\n",
    ];
    for form in forms {
        assert_eq!(csv(form).load(&item(), 1).text(), expected, "{form}");
    }
    let utf16 = |text: &str, bytes: fn(u16) -> [u8; 2]| text.encode_utf16().flat_map(bytes).collect::<Vec<_>>();
    let windows = encoding_rs::WINDOWS_1252.encode(CLEAN).0.into_owned();
    for bytes in [utf16(forms[0], u16::to_le_bytes), utf16(CLEAN, u16::to_be_bytes), windows] {
        assert_eq!(csv(bytes).load(&item(), 1).text(), expected);
    }
}

#[test]
fn what_could_be_misread_is_refused_with_its_cause() {
    let cases = [
        ("a,\"1,234\",1", "line 2, column 2 (`unit_price`): `1,234` is ambiguous"),
        ("a,1,1.000", "ambiguous"),
        ("a,\"2,5\",1\nb,1.234,1", "line 3, column 2"),
        ("a,3", "has 2 cells, but the header has 3"),
        ("a,1e999,1", "out of the range of f64"),
        ("a,1,2147483648", "out of the range of i32"),
        ("\"a\nb\",1,1\nc,x,1", "line 4"),
    ];
    for (rows, cause) in cases {
        csv(format!("name,unit_price,count\n{rows}\n")).assert_refused(&item(), 1, cause);
    }
    csv("name;unit_price;count\na;1.234;1").assert_refused(&item(), 1, "ambiguous");
    csv("a,b\n1,5\n").assert_refused(&record(&[("a_b", F32)]), 1, "no header names");
}

#[test]
fn other_cells_settle_an_ambiguous_mark() {
    let ty = record(&[("x", F64)]);
    assert_eq!(csv("x;y\n1,234;0,5\n").load(&ty, 1).text(), "[1] S { x: 1.234 }");
    assert_eq!(csv("x\ty\n1,234\t1,000.5\n").load(&ty, 1).text(), "[1] S { x: 1234.0 }");
    assert_eq!(csv("x,y\n1.234,\"1,2\"\n2.5,\n").load(&ty, 1).text(), "[2] S { x: 1.234 } S { x: 2.5 }");
}

#[test]
fn a_cell_far_down_still_counts_as_evidence() {
    let ty = record(&[("x", F64)]);
    let table =
        |first, last| format!("x\ty\n{first}\t1\n{}{last}\t1\n", "7\t1\r\n\n\t\n# no\n8\t1\r9\t1\n".repeat(9000));
    let loaded = csv(table("1,234", "0,5")).load(&ty, 1);
    assert_eq!((loaded.shape, &loaded.bytes[..8]), (vec![27_002], &1.234f64.to_le_bytes()[..]));
    csv(table("1.234", "0,5")).assert_refused(&ty, 1, "line 2, column 1");
    csv(table("1", "x")).assert_refused(&ty, 1, "line 54003, column 1");
}

#[test]
fn a_scalar_loads_a_column_or_a_matrix() {
    for form in ["1.5,2\n3,4\n", "Survey 2024\na,b\n1.5,2\n3,4\n", "1,5;2;\n3;4;\n", "# by numpy\n1.5\t2\n3\t4"] {
        assert_eq!(csv(form).load(&F32, 2).text(), "[2, 2] 1.5 2.0 3.0 4.0", "{form}");
        assert_eq!(csv(form).load(&fixed(F32, 2), 1).text(), "[2] [1.5, 2.0] [3.0, 4.0]", "{form}");
    }
    assert_eq!(csv("depth\n1,5\n\"\"\n\n2\n").load(&F32, 1).text(), "[3] 1.5 NaN 2.0");
    assert_eq!(csv("1,2\n3,4\n").load(&fixed(U8, 2), 1).bytes, [1, 2, 3, 4]);
    csv("1,x\n3,4\n").assert_refused(&F32, 2, "line 1, column 2");
}

#[test]
fn saved_text_is_no_formula_and_comes_back() {
    let formulas = ["=1+1", "'=x", "'tis", "@a", " -b", "\tc", "007", "1,5", "TRUE"];
    let syntax = ["", " é ", "a;b;c", "\"", "a\r\nb\n;\n;", "# x", "sep=;", "NA", "Total"];
    let texts = [formulas, syntax].concat();
    let text = fixed(U8, 8);
    let pair = Type::tuple(vec![text.clone(), text.clone()]).unwrap();
    for name in ["a.csv", "a.tsv"] {
        for element in [&text, &pair, &record(&[("a", text.clone())]), &record(&[("a", pair.clone())])] {
            for texts in texts.windows(2).chain([&texts[..]]) {
                let data = padded(texts, 8);
                let file = TestFile::saved(name, element, &[data.len() / element.size()], &data);
                assert_eq!(file.load(element, 1).bytes, data, "{name} {element} {texts:?}");
            }
        }
    }
    assert_eq!(
        TestFile::saved("a.csv", &text, &[3], &padded(&["=A1", "-x", "ok"], 8)).contents(),
        b"\"'=A1\"\n'-x\nok\n"
    );
}

#[test]
fn saved_numbers_come_back_exactly() {
    for scalar in Scalar::ALL {
        let patterns = (0..3000u64).map(|index| scalar.wrap(index.wrapping_mul(0x9e37_79b9_7f4a_7c15)));
        let values = patterns.filter(|&bits| !scalar.is_float() || !scalar.to_f64(bits).is_nan()).take(2000);
        let data: Vec<_> = values.flat_map(|bits| bits.to_le_bytes().into_iter().take(scalar.size())).collect();
        let element = Type::Scalar(scalar);
        assert!(TestFile::saved("a.tsv", &element, &[500, 4], &data).load(&element, 2).bytes == data, "{scalar}");
    }
}

#[test]
fn nested_fields_are_columns() {
    let ty = record(&[("at", fixed(U16, 2)), ("color", record(&[("r", U16)]))]);
    assert_eq!(TestFile::saved("a.csv", &ty, &[1], &[1, 0, 2, 0, 3, 0]).contents(), b"at[0],at[1],color.r\n1,2,3\n");
    assert_eq!(csv("Color R,at_1,at0\n3,2,1\n").load(&ty, 1).bytes, [1, 0, 2, 0, 3, 0]);
}

#[test]
fn rows_may_straddle_and_outgrow_the_buffer() {
    let rows = "\"a\"\"\r\nb\" ,1,7\r\n".repeat(40_000);
    let text = format!("name,unit_price,count\r\n{rows}x,1,{}7", " ".repeat(400_000));
    let utf16: Vec<_> = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
    let mut expected = b"a\"\nb\x07".repeat(40_000);
    expected.extend(b"x\0\0\0\x07");
    for file in [csv(text), csv(utf16)] {
        assert!(file.load(&record(&[("name", fixed(U8, 4)), ("count", U8)]), 1).bytes == expected);
    }
}

#[test]
fn describe_finds_each_columns_type() {
    let file = csv("Stock\nType;Unit Price;2024;Zip;Sold\ncafé;1,5;3;01234;yes\ntea;2;4;99999;no\n");
    let note = "// line 2 is read as the header; a header of words alone would leave no doubt\n";
    let fields = "    type_: [u8; 5],\n    unit_price: f64,\n    _2024: i64,\n    zip: [u8; 5],\n    sold: bool,\n";
    assert_eq!(
        file.describe(),
        format!(
            "struct Row {{\n{fields}}}\n// line 1 is skipped as a title\n{note}let a = load::<Row>(\"a.csv\");  // shape [2]\n"
        )
    );
    assert_eq!(csv("1,2.5\n3,4\n").describe(), "let a = load::<f64, 2>(\"a.csv\");  // shape [2, 2]\n");
    assert_eq!(csv("1.5 2.5\n3.5 4.5\n").describe(), "let a = load::<f64, 2>(\"a.csv\");  // shape [2, 2]\n");
    let script = csv("a,1\nb,2\n").describe();
    assert!(script.starts_with("// line 1 is read as data") && script.contains("load::<([u8; 1], i64)>"), "{script}");
}

#[test]
fn damaged_tables_never_panic() {
    let insertions = ["\"", "\"\"", ",", ";", "\r", "\n", "#", "e99999999999", "1,000", ".", "−", "\u{a0}", "sep="];
    csv(CLEAN).assert_survives_damage(&item(), 1, 500, &insertions);
    csv("a,b\n1,2\n3,4\n").assert_survives_damage(&I64, 2, 500, &insertions);
}
