//! PNG images: `[h, w]` if grey, else `[h, w, c]`, of `u8` or, at 16 bits, `u16`.

use super::binary::{MAX_DEFLATE_RATIO, Plan, Stored, StoredArray, StoredField};
use super::errors::{ArrayError, FileError};
use super::target::{Target, require_bytes, unfold};
use crate::diagnostic::{Diagnostic, Result};
use crate::runtime::host_bytes;
use crate::types::{Scalar, Type};
use png::{BitDepth, ColorType, DecodingError, InterlaceInfo, Transformations};
use std::fs::File;
use std::io::{self, BufReader, Write};

type Reader = png::Reader<BufReader<File>>;

/// The decoder keeps a few rows, in buffers that it cannot fail to allocate.
pub const MAX_WIDTH: u32 = 1 << 24;

/// The colour type and the channels' names, by the number of channels less one.
const CHANNELS: [(ColorType, &[&str]); 4] = [
    (ColorType::Grayscale, &["v"]),
    (ColorType::GrayscaleAlpha, &["v", "a"]),
    (ColorType::Rgb, &["r", "g", "b"]),
    (ColorType::Rgba, &["r", "g", "b", "a"]),
];

/// The first row and column of each pass of an interlaced image, and the steps between its rows and columns.
const ADAM7: [[usize; 4]; 7] =
    [[0, 0, 8, 8], [0, 4, 8, 8], [4, 0, 8, 4], [0, 2, 4, 4], [2, 0, 4, 2], [0, 1, 2, 2], [1, 0, 2, 1]];

fn damaged(cause: Option<String>) -> Diagnostic {
    FileError::Damaged { extension: ".png", cause }.into()
}

impl From<DecodingError> for Diagnostic {
    fn from(error: DecodingError) -> Diagnostic {
        if let DecodingError::IoError(error) = error { error.into() } else { damaged(Some(error.to_string())) }
    }
}

fn open(file: File, len: u64) -> Result<Reader> {
    let mut decoder = png::Decoder::new(BufReader::with_capacity(1 << 16, file));
    // Palettes become colours, transparency an alpha channel, and depths under 8 bits are scaled up to 8.
    decoder.set_transformations(Transformations::EXPAND);
    decoder.set_ignore_text_chunk(true);
    decoder.set_ignore_iccp_chunk(true);
    let header = decoder.read_header_info()?;
    let (width, height) = header.size();
    let bits = u128::from(width) * u128::from(height) * header.bits_per_pixel() as u128;
    require_bytes(bits / 8, len.saturating_mul(MAX_DEFLATE_RATIO))?;
    if width > MAX_WIDTH {
        return Err(ArrayError::ImageSize { width: width as usize, height: height as usize }.into());
    }
    Ok(decoder.read_info()?)
}

/// The image with an axis for its channels, even if it has only one.
fn samples(reader: &Reader) -> (Stored, [usize; 3]) {
    let (color, depth) = reader.output_color_type();
    let scalar = if depth == BitDepth::Sixteen { Scalar::U16 } else { Scalar::U8 };
    let (width, height) = reader.info().size();
    (Stored::Scalar { scalar, big_endian: true }, [height as usize, width as usize, color.samples()])
}

/// The image as the array that comes closest to what is asked for.
fn stored_array(reader: &Reader, element: &Type, rank: usize) -> StoredArray {
    let (sample, [height, width, channels]) = samples(reader);
    let (element, shape) = if matches!(element, Type::Record(_)) {
        let names = CHANNELS[channels - 1].1;
        let field = |(index, name): (usize, &&str)| StoredField {
            name: name.to_string(),
            offset: index * sample.size(),
            stored: sample.clone(),
        };
        let fields = names.iter().enumerate().map(field).collect();
        (Stored::Record { fields, size: channels * sample.size() }, vec![height, width])
    } else if channels == 1 && rank + unfold(&[], element).0.len() != 3 {
        (sample, vec![height, width])
    } else {
        (sample, vec![height, width, channels])
    };
    StoredArray { element, shape, fortran_order: false }
}

pub fn load(file: File, len: u64, target: Target) -> Result<()> {
    let mut reader = open(file, len)?;
    let array = stored_array(&reader, target.element, target.rank);
    let (shape, part) = array.fit(target.element, target.rank)?;
    let plan = Plan::new(&array.element, part)?;
    let (storage, mut progress) = target.allocate(shape)?;
    if storage.is_empty() {
        return Ok(());
    }
    let (_, [height, width, _]) = samples(&reader);
    let (row_size, total) = (storage.len() / height, storage.len() as u64);
    let pixel_size = row_size / width;
    let passes = if reader.info().interlaced { &ADAM7[..] } else { &[[0, 0, 1, 1]] };
    let mut converted = host_bytes(if plan.is_copy() { 0 } else { row_size })?;
    let mut done = 0;
    for &[top, left, row_step, column_step] in passes.iter().filter(|[_, left, ..]| *left < width) {
        for out in storage.chunks_exact_mut(row_size).skip(top).step_by(row_step) {
            let len = (width - left).div_ceil(column_step) * pixel_size;
            // The first frame of an animation may be smaller than the header says.
            let row =
                reader.next_interlaced_row()?.filter(|row| row.data().len() / plan.stored_size * plan.size == len);
            let row = row.ok_or_else(|| damaged(None))?;
            plan.convert(row.data(), &mut converted)?;
            let pixels = if plan.is_copy() { row.data() } else { &converted[..len] };
            if matches!(row.interlace(), InterlaceInfo::Null(_)) {
                out.copy_from_slice(pixels);
            } else {
                let places = out.chunks_exact_mut(pixel_size).skip(left).step_by(column_step);
                places.zip(pixels.chunks_exact(pixel_size)).for_each(|(place, pixel)| place.copy_from_slice(pixel));
            }
            done += len as u64;
            progress.report(done, total)?;
        }
    }
    // The last checksum comes after the last row.
    reader.next_interlaced_row()?;
    Ok(())
}

pub fn read_header(file: File, len: u64) -> Result<StoredArray> {
    Ok(stored_array(&open(file, len)?, &Type::Scalar(Scalar::U8), 2))
}

/// The sample type, and for each channel its position among the fields of `pixel`.
fn channel_order(pixel: &Type) -> Option<(Scalar, Vec<usize>)> {
    let fields = pixel.fields();
    let sample = fields.first()?.ty.scalar().filter(|_| fields.iter().all(|field| field.ty == fields[0].ty))?;
    let (_, names) = CHANNELS.get(fields.len() - 1)?;
    let position = |(index, name): (usize, &&str)| {
        fields.iter().position(|field| field.name.eq_ignore_ascii_case(name) || *field.name == index.to_string())
    };
    Some((sample, names.iter().enumerate().map(position).collect::<Option<_>>()?))
}

pub fn save(out: &mut dyn Write, element: &Type, shape: &[usize], data: &[u8]) -> Result<()> {
    let (mut shape, part) = unfold(shape, element);
    let (sample, order) = match (part.scalar(), channel_order(part)) {
        (Some(sample), _) => (sample, Vec::new()),
        (_, Some((sample, order))) => {
            shape.push(order.len());
            (sample, order)
        }
        _ => return Err(ArrayError::PixelFields { pixel: part.clone() }.into()),
    };
    let depth = match sample {
        Scalar::U8 => BitDepth::Eight,
        Scalar::U16 => BitDepth::Sixteen,
        _ => return Err(ArrayError::SampleType { sample }.into()),
    };
    let (height, width, channels) = match shape[..] {
        [height, width] => (height, width, 1),
        [height, width, channels @ 1..=4] => (height, width, channels),
        _ => return Err(ArrayError::ImageShape { shape }.into()),
    };
    let (Ok(rows @ 1..), Ok(columns @ 1..=MAX_WIDTH)) = (i32::try_from(height), u32::try_from(width)) else {
        return Err(ArrayError::ImageSize { width, height }.into());
    };
    let mut encoder = png::Encoder::new(out, columns, rows as u32);
    encoder.set_color(CHANNELS[channels - 1].0);
    encoder.set_depth(depth);
    let mut writer = encoder.write_header().map_err(io::Error::from)?;
    let mut stream = writer.stream_writer_with_size(1 << 16).map_err(io::Error::from)?;
    let mut buffer = host_bytes(data.len() / height)?;
    for row in data.chunks_exact(buffer.len()) {
        arrange_row(row, sample.size(), &order, &mut buffer);
        stream.write_all(&buffer)?;
    }
    stream.finish().map_err(io::Error::from)?;
    Ok(writer.finish().map_err(io::Error::from)?)
}

/// Copies a row with its channels in `order`, if there is one, and its samples big-endian.
fn arrange_row(row: &[u8], sample_size: usize, order: &[usize], out: &mut [u8]) {
    if order.is_sorted() {
        out.copy_from_slice(row);
    } else {
        let pixel_size = order.len() * sample_size;
        for (pixel, out) in row.chunks_exact(pixel_size).zip(out.chunks_exact_mut(pixel_size)) {
            for (position, out) in order.iter().zip(out.chunks_exact_mut(sample_size)) {
                out.copy_from_slice(&pixel[position * sample_size..][..sample_size]);
            }
        }
    }
    if sample_size == 2 {
        out.as_chunks_mut::<2>().0.iter_mut().for_each(|sample| sample.reverse());
    }
}
