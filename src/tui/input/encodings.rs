//! Every default key, as each kind of terminal sends it, must reach its action.

use super::Key;
use crate::tui::terminal::Decoder;

/// Each is a key, and the end of its sequence from xterm and from tmux.
const FUNCTION_KEYS: [(&str, &str, &str); 14] = [
    ("up", "1A", "1A"),
    ("down", "1B", "1B"),
    ("right", "1C", "1C"),
    ("left", "1D", "1D"),
    ("home", "1H", "1~"),
    ("end", "1F", "4~"),
    ("delete", "3~", "3~"),
    ("pageup", "5~", "5~"),
    ("pagedown", "6~", "6~"),
    ("f1", "1P", "1P"),
    ("f2", "1Q", "1Q"),
    ("f3", "1R", "1R"),
    ("f4", "1S", "1S"),
    ("f5", "15~", "15~"),
];
const NAMED_CHARACTERS: [(&str, char); 5] =
    [("tab", '\t'), ("enter", '\r'), ("esc", '\x1b'), ("space", ' '), ("backspace", '\x7f')];
/// These are on the keys from A to Z.
const CYRILLIC: &str = "фисвуапршолдьтщзйкыегмцчня";

#[derive(Clone, Copy, Debug, PartialEq)]
enum Encoding {
    Plain,
    Tmux,
    ModifyOtherKeys,
    Kitty,
    KittyInCyrillic,
}

/// Returns `None` for a key that the terminal cannot tell from another.
fn bytes_of(written: &str, encoding: Encoding) -> Option<String> {
    let name = written.rsplit('+').next().filter(|name| !name.is_empty()).unwrap_or("+");
    let [shift, alt, ctrl] = ["shift+", "alt+", "ctrl+"].map(|it| written.contains(it));
    let modifiers = 1 + u8::from(shift) + 2 * u8::from(alt) + 4 * u8::from(ctrl);
    let is_kitty = matches!(encoding, Encoding::Kitty | Encoding::KittyInCyrillic);
    if let Some((_, xterm, tmux)) = FUNCTION_KEYS.iter().find(|(key, ..)| *key == name) {
        let mut end = if encoding == Encoding::Tmux && modifiers == 1 { tmux } else { xterm };
        if is_kitty && name == "f3" {
            end = &"13~";
        }
        let (number, last) = end.split_at(end.len() - 1);
        return Some(match (modifiers, last) {
            (1, "~") => format!("\x1b[{number}~"),
            (1, "P" | "Q" | "R" | "S") if !is_kitty => format!("\x1bO{last}"),
            (1, _) => format!("\x1b[{last}"),
            _ => format!("\x1b[{number};{modifiers}{last}"),
        });
    }
    let named = NAMED_CHARACTERS.iter().find(|(key, _)| *key == name);
    let character = named.map_or_else(|| name.parse().unwrap(), |(_, character)| *character);
    let code = u32::from(character);
    match encoding {
        _ if is_kitty && name == "esc" => Some("\x1b[27u".into()),
        _ if modifiers == 1 => Some(character.into()),
        _ if is_kitty && character == '_' => Some(format!("\x1b[45:95;{}u", modifiers + 1)),
        Encoding::KittyInCyrillic if character.is_ascii_lowercase() => {
            let letter = CYRILLIC.chars().nth((code - u32::from('a')) as usize)?;
            Some(format!("\x1b[{}::{code};{modifiers}u", u32::from(letter)))
        }
        Encoding::ModifyOtherKeys => Some(format!("\x1b[27;{modifiers};{code}~")),
        Encoding::Tmux if shift && name == "enter" => Some(format!("\x1b[{code};{modifiers}u")),
        _ if is_kitty => Some(format!("\x1b[{code};{modifiers}u")),
        _ if shift => (name == "tab").then(|| "\x1b[Z".into()),
        _ if alt => Some(format!("\x1b{character}")),
        _ if character == '7' => Some('\x1f'.into()),
        _ => Some(char::from(code as u8 & 0x1f).into()),
    }
}

fn decode(bytes: &str) -> Vec<Key> {
    let mut decoder = Decoder::default();
    decoder.take(bytes.as_bytes());
    decoder.finish();
    decoder.events.iter().filter_map(Key::pressed_in).collect()
}

#[test]
fn every_default_key_has_its_action_under_every_encoding() {
    use Encoding::*;
    let keymap: toml::Table = include_str!("../../../keymaps/default.toml").parse().unwrap();
    let keys_in = |written: &str| -> Vec<Key> { written.split(' ').flat_map(Key::parse).collect() };
    let mut unsendable = Vec::new();
    for encoding in [Plain, Tmux, ModifyOtherKeys, Kitty, KittyInCyrillic] {
        for table in keymap.values().map(|table| table.as_table().unwrap()) {
            for (written, action) in table {
                let bytes: Option<String> =
                    written.split(' ').map(|key| bytes_of(key, encoding)).collect();
                let Some(bytes) = bytes else {
                    unsendable.push((&**written, encoding));
                    continue;
                };
                let pressed = decode(&bytes);
                let bound = table.iter().find(|(other, _)| keys_in(other) == pressed);
                assert_eq!(bound.map(|it| it.1), Some(action), "{written} in {encoding:?}");
            }
        }
    }
    assert_eq!(unsendable, [("shift+enter", Plain)]);
}

#[test]
fn a_report_or_a_key_with_cmd_is_no_key_and_costs_no_other() {
    let cases = [
        ("\x1b[99;9u\x1b[1089::99;9u\x1b[27;9;99~z", "z"),
        ("\x1b]11;rgb:0/0/0\x07\x1bP1$r0m\x1b\\\x1b_Gi=1;OK\x1b\\z", "z"),
        ("\x1b]11;cut off\x1b[A", "Up"),
        ("\x1b]z", "Alt+] z"),
    ];
    for (bytes, keys) in cases {
        assert_eq!(super::spell(&decode(bytes)), keys);
    }
}
