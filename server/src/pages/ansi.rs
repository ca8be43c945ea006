//! A process's output as pieces of text, each with the classes of its colour.

use anstream::adapter::WinconBytes;
use anstyle::{Ansi256Color, Effects, Style};
use hostq_shared::text::printable;
use maud::{Markup, html};

/// The classes, and the text.
pub(super) type Piece = (String, String);

/// It can take output in chunks that end anywhere. Escapes other than colours are dropped.
#[derive(Default)]
pub(super) struct Decoder(WinconBytes);

impl Decoder {
    pub(super) fn read(&mut self, bytes: &[u8]) -> Vec<Piece> {
        let piece = |(style, text): (Style, String)| {
            (classes(style), printable(&text.replace("\r\n", "\n").replace('\r', "\n")).into())
        };
        self.0.extract_next(bytes).map(piece).collect()
    }
}

/// The content security policy allows no inline style, so each colour becomes the nearest of sixteen.
fn classes(style: Style) -> String {
    let index = |colour| {
        Ansi256Color::from_ansi(anstyle_lossy::color_to_ansi(colour, anstyle_lossy::palette::VGA)).0
    };
    let effects =
        [(Effects::BOLD, "bold"), (Effects::DIMMED, "dim"), (Effects::UNDERLINE, "under")];
    let effects = effects.into_iter().filter(|(effect, _)| style.get_effects().contains(*effect));
    let foreground = style.get_fg_color().map(|colour| format!("f{}", index(colour)));
    let background = style.get_bg_color().map(|colour| format!("b{}", index(colour) % 8));
    let all = foreground.into_iter().chain(background).chain(effects.map(|(_, name)| name.into()));
    Vec::from_iter(all).join(" ")
}

pub(super) fn to_html(output: &str) -> Markup {
    html! {
        @for (classes, text) in Decoder::default().read(output.as_bytes()) {
            span class=[(!classes.is_empty()).then_some(classes)] { (text) }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn output_cut_at_any_byte_gives_the_same_text_and_colours() {
        let output =
            "\x1b[1;31mé<b>\x1b[0m \x1b]0;title\x07\x1b[2K\x1b[38;2;0;170;0mok\n".as_bytes();
        let by_letter = |pieces: Vec<Piece>| -> Vec<(String, char)> {
            let letters =
                |(class, text): &Piece| Vec::from_iter(text.chars().map(|c| (class.clone(), c)));
            pieces.iter().flat_map(letters).collect()
        };
        let expected =
            [("f1 bold", "é<b>"), ("", " "), ("f2", "ok\n")].map(|(a, b)| (a.into(), b.into()));
        for cut in 0..output.len() {
            let mut decoder = Decoder::default();
            let pieces = [decoder.read(&output[..cut]), decoder.read(&output[cut..])].concat();
            assert_eq!(by_letter(pieces), by_letter(expected.to_vec()), "cut at {cut}");
        }
    }
}
