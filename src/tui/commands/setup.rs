//! The account of the user's set-up.

use crate::config::{Findings, Inventory};
use crate::tui::look::Role;
use crate::tui::overlay::Overlay;
use crate::tui::widgets::Paragraph;

const NOTHING: &str = "No settings, instructions, commands, skills or agents were found.";

/// The files that need the user's attention come first.
pub fn sheet(Inventory { mut files }: Inventory) -> Overlay {
    files.sort_by_key(|_, findings| (findings.faults.is_empty(), findings.left_out.is_empty()));
    let mut paragraphs = Vec::new();
    if files.is_empty() {
        paragraphs.push(Paragraph::new(Role::Text, NOTHING));
    }
    for (file, Findings { taken, left_out, faults }) in files {
        paragraphs.push(Paragraph::new(Role::Heading, file));
        for (role, lead, lines) in [
            (Role::Error, "  ✗ ", faults),
            (Role::Warning, "  left out ", left_out),
            (Role::Success, "  ✓ ", taken),
        ] {
            paragraphs.extend(
                lines.into_iter().map(|line| Paragraph::new(Role::Text, line).led_by(role, lead)),
            );
        }
    }
    Overlay::sheet("Your set-up".into(), paragraphs)
}
