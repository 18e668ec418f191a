//! A matrix or an image in colour, two pixels to a character, or else in shades made of characters.

use super::plot::{bounds, fraction, label, share};
use crate::cli::terminal::takes_color;
use crate::unstable::Samples;

type Color = [f64; 3];

/// Nine stops of the viridis scale, on which greater is always lighter.
const SCALE: [[u8; 3]; 9] = [
    [68, 1, 84],
    [71, 45, 123],
    [59, 82, 139],
    [44, 114, 142],
    [33, 145, 140],
    [40, 174, 128],
    [94, 201, 98],
    [173, 220, 48],
    [253, 231, 37],
];
const NOT_A_NUMBER: Color = [1.0, 0.0, 0.0];
const SHADES: &[u8] = b" .:-=+*#%@";
/// How much a small array is enlarged, at most.
const MOST_ZOOM: f64 = 4.0;
const LEGEND_WIDTH: usize = 16;

fn on_scale(fraction: f64) -> Color {
    let place = fraction * (SCALE.len() - 1) as f64;
    let (below, above) = (SCALE[place.floor() as usize], SCALE[place.ceil() as usize]);
    [0, 1, 2].map(|c| (f64::from(below[c]) + (f64::from(above[c]) - f64::from(below[c])) * place.fract()) / 255.0)
}

struct Picture<'s> {
    samples: &'s Samples,
    channels: usize,
    /// The values of black and white, or of the scale's ends.
    range: (f64, f64),
    is_image: bool,
    has_all_colors: bool,
}

impl Picture<'_> {
    /// The mean of the elements that a pixel covers, as fractions of the range. Transparency is left out.
    fn pixel(&self, (row, column): (usize, usize), (rows, columns): (usize, usize)) -> Color {
        let (height, width) = (self.samples.shape[0], self.samples.shape[1]);
        let (down, across) = (share(row, rows, height), share(column, columns, width));
        let count = (down.len() * across.len()) as f64;
        let mean = |channel: usize| {
            let places = down.clone().flat_map(|i| across.clone().map(move |j| (i * width + j) * self.channels));
            let numbers = places.map(|at| self.samples.get(at + channel));
            numbers.map(|x| if x.is_nan() { x } else { fraction(x, self.range) }).sum::<f64>() / count
        };
        if self.channels < 3 { [mean(0); 3] } else { [0, 1, 2].map(mean) }
    }

    /// The end of an escape sequence that chooses a pixel's colour.
    fn code(&self, pixel: Color) -> String {
        let color = match pixel {
            _ if pixel.iter().any(|part| part.is_nan()) => NOT_A_NUMBER,
            _ if self.is_image => pixel,
            [fraction, ..] => on_scale(fraction),
        };
        let [red, green, blue] = color.map(|part| (part * 255.0).round() as u8);
        if self.has_all_colors {
            return format!("2;{red};{green};{blue}m");
        }
        // Of the 256 colours, 24 are greys, and 216 mix the levels 0, 95, 135, 175, 215 and 255.
        let level = |part: u8| if part < 48 { 0 } else { ((part - 35) / 40).max(1) };
        let is_grey = red == green && green == blue && (4..248).contains(&red);
        let index = if is_grey {
            232 + ((red - 4) / 10).min(23)
        } else {
            16 + 36 * level(red) + 6 * level(green) + level(blue)
        };
        format!("5;{index}m")
    }

    /// A line of text for two rows of pixels, of which the lower may be missing.
    fn line(&self, cells: impl Iterator<Item = (Color, Option<Color>)>) -> String {
        if !takes_color(std::io::stdout()) {
            let shade = |(upper, lower): (Color, Option<Color>)| {
                let light = upper.into_iter().chain(lower.unwrap_or(upper)).sum::<f64>() / 6.0;
                if light.is_nan() { '?' } else { SHADES[(light * (SHADES.len() - 1) as f64).round() as usize].into() }
            };
            return cells.map(shade).collect();
        }
        let cell = |(upper, lower): (Color, Option<Color>)| {
            let background = lower.map(|lower| format!("\x1b[48;{}", self.code(lower))).unwrap_or_default();
            format!("\x1b[38;{}{background}▀", self.code(upper))
        };
        cells.map(cell).chain(["\x1b[0m".into()]).collect()
    }

    fn legend(&self) -> String {
        let steps = (0..LEGEND_WIDTH).map(|at| [at as f64 / (LEGEND_WIDTH - 1) as f64; 3]);
        let scale = self.line(steps.map(|step| (step, Some(step))));
        format!("{:?}  {} {scale} {}", self.samples.shape, label(self.range.0), label(self.range.1))
    }
}

pub fn draw(samples: &Samples, screen: (usize, usize)) -> String {
    let (height, width, channels) = (samples.shape[0], samples.shape[1], samples.shape.get(2).map_or(1, |it| *it));
    let shown = (0..height * width * channels).filter(|at| at % channels < if channels < 3 { 1 } else { 3 });
    let found = bounds(shown.map(|at| samples.get(at))).unwrap_or((0.0, 0.0));
    // A matrix of small integers, such as labels or the cells of a game, would be all black as a photograph.
    let white = samples.white().filter(|white| channels > 1 || found.1 > white / 4.0);
    let is_image = channels > 1 || white.is_some();
    let range = if is_image { (found.0.min(0.0), white.unwrap_or(found.1.max(1.0))) } else { found };
    let has_all_colors = std::env::var("COLORTERM").is_ok_and(|kind| kind == "truecolor" || kind == "24bit");
    let picture = Picture { samples, channels, range, is_image, has_all_colors };

    let room = (2 * screen.1.saturating_sub(3).max(1), screen.0.saturating_sub(1).max(1));
    let fit = (room.0 as f64 / height as f64).min(room.1 as f64 / width as f64);
    let zoom = if fit >= 1.0 { fit.min(MOST_ZOOM).floor() } else { fit };
    let size = (((height as f64 * zoom) as usize).max(1), ((width as f64 * zoom) as usize).max(1));
    let pixel = |row: usize, column: usize| picture.pixel((row, column), size);
    let line = |row: usize| {
        picture.line((0..size.1).map(|at| (pixel(row, at), (row + 1 < size.0).then(|| pixel(row + 1, at))))) + "\n"
    };
    (0..size.0).step_by(2).map(line).chain([picture.legend()]).collect()
}
