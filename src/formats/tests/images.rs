use super::*;
use png::{BitDepth, ColorType};

/// A PNG with any header, whose `scanlines` (each after its filter byte) are in one stored deflate block.
fn png(size: (u32, u32), color: ColorType, depth: BitDepth, interlaced: bool, scanlines: &[u8]) -> TestFile {
    let mut info = png::Info::with_size(size.0, size.1);
    (info.color_type, info.bit_depth, info.interlaced) = (color, depth, interlaced);
    if color == ColorType::Indexed {
        (info.palette, info.trns) = (Some(vec![1, 2, 3, 4, 5, 6].into()), Some(vec![9].into()));
    }
    let len = scanlines.len() as u16;
    let add = |(a, b), &byte| ((a + u32::from(byte)) % 65521, (b + a + u32::from(byte)) % 65521);
    let (a, b) = scanlines.iter().fold((1, 0), add);
    let zlib = [&[0x78, 1, 1], &len.to_le_bytes()[..], &(!len).to_le_bytes(), scanlines, &(b << 16 | a).to_be_bytes()];
    let mut bytes = Vec::new();
    let mut writer = png::Encoder::with_info(&mut bytes, info).unwrap().write_header().unwrap();
    writer.write_chunk(png::chunk::IDAT, &zlib.concat()).unwrap();
    drop(writer);
    TestFile::new("a.png", bytes)
}

#[test]
fn every_depth_and_number_of_channels_comes_back() {
    for sample in [U8, U16] {
        for channels in 1..=4 {
            let data: Vec<_> = (0..6 * channels * sample.size()).map(|index| index as u8).collect();
            let file = TestFile::saved("a.png", &sample, &[2, 3, channels], &data);
            assert_eq!(file.load(&sample, 3).bytes, data);
            assert_eq!(file.load(&fixed(sample.clone(), channels), 2).bytes, data);
        }
    }
}

#[test]
fn a_struct_names_the_channels() {
    let bgr = record(&[("b", U8), ("g", U8), ("r", U8)]);
    let file = TestFile::saved("a.png", &bgr, &[1, 1], &[3, 2, 1]);
    assert_eq!(file.load(&F32, 3).text(), "[1, 1, 3] 1.0 2.0 3.0");
    assert_eq!(file.load(&bgr, 2).bytes, [3, 2, 1]);
    assert_eq!(file.describe(), "let a = load::<u8, 3>(\"a.png\");  // shape [1, 1, 3]\n");
    file.assert_refused(&U8, 2, "load::<u8, 3>");
}

#[test]
fn palettes_and_low_depths_are_expanded() {
    let indexed = png((2, 1), ColorType::Indexed, BitDepth::One, false, &[0, 0b0100_0000]);
    assert_eq!(indexed.load(&U8, 3).text(), "[1, 2, 4] 1 2 3 9 4 5 6 255");
    let grey = png((4, 1), ColorType::Grayscale, BitDepth::Two, false, &[0, 0b0001_1011]);
    assert_eq!(grey.load(&U8, 2).text(), "[1, 4] 0 85 170 255");
}

#[test]
fn interlaced_pixels_find_their_places() {
    let passes = [0, 1, 0, 3, 0, 7, 9, 0, 2, 0, 8, 0, 4, 5, 6];
    let file = png((3, 3), ColorType::Grayscale, BitDepth::Eight, true, &passes);
    assert_eq!(file.load(&U8, 2).text(), "[3, 3] 1 2 3 4 5 6 7 8 9");
    assert_eq!(file.load(&I32, 2).text(), "[3, 3] 1 2 3 4 5 6 7 8 9");
    file.assert_survives_damage(&U8, 2, 300, &["IDAT"]);
}

#[test]
fn what_does_not_fit_is_refused() {
    png((50_000, 50_000), ColorType::Rgb, BitDepth::Eight, false, &[0]).assert_refused(&U8, 3, "cut short");
    TestFile::saved("a.png", &U16, &[1, 1], &[1, 2]).assert_refused(&U8, 2, "holds u16");
}
