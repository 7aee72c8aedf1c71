//! The frame around the panes: focus, layout, the bell, themes and keymaps.

use std::fs;

use crate::rig::*;

#[test]
fn keys_and_colours_come_from_the_users_files() {
    let project = Project::playing([]);
    project.configure("model = 'chat/m'\ntheme = 'mine'\nkeymap = 'mine'");
    for (folder, text) in
        [("themes", "user = 'red'"), ("keymaps", "[prompt]\nenter = 'newline'\n'ctrl+o' = 'send'")]
    {
        fs::create_dir(project.home.join(folder)).unwrap();
        fs::write(project.home.join(folder).join("mine.toml"), text).unwrap();
    }
    let terminal = project.workbench(&[]);
    terminal.wait_for("Ctrl+O send");
    terminal.press("a\rb\x0f");
    terminal.wait_for_answer("Done.");
    assert_eq!(terminal.color_of("› a"), vt100::Color::Idx(1));

    fs::write(project.home.join("themes/mine.toml"), "user = 'blue'").unwrap();
    assert!(eventually(|| terminal.color_of("› a") == vt100::Color::Idx(4)));
    fs::write(project.home.join("keymaps/mine.toml"), "[prompt]\nenter = 'sned'").unwrap();
    assert_has(terminal.wait_for("sned"), "Ctrl+O send");
}

#[test]
fn the_bell_rings_only_for_a_user_who_is_elsewhere() {
    let project = Project::playing([
        Reply::text("One."),
        Reply::bash("until [ -e on ]; do sleep 0.02; done"),
    ]);
    let terminal = project.workbench(&["first"]);
    terminal.wait_for_answer("One.");
    assert_eq!(terminal.bells(), 0);
    terminal.enter("\x1b[Osecond");
    terminal.wait_for("? keys");
    assert_eq!(terminal.bells(), 1);
    terminal.answer("y", "  running");
    project.write("on", "");
    assert!(eventually(|| terminal.bells() == 2));
}

#[test]
fn panes_are_focused_by_mouse_resized_hidden_and_brought_back() {
    let project = Project::playing([Reply::bash("touch a")]);
    let terminal = project.workbench(&[]);
    terminal.drag("Nothing is waiting", "Nothing is waiting");
    let (_, column) = terminal.place_of("┏ Review");
    terminal.press(">>");
    assert!(eventually(|| terminal.place_of("┏ Review").1 == column - 8));
    terminal.press("x\x1b3x");
    terminal.wait_until_gone("Trace");
    terminal.enter("go");
    terminal.wait_for("Run this command?");
    terminal.answer("n", "Done.");
    terminal.wait_until_gone("Review");
    terminal.press("\x1b3");
    terminal.wait_for("┏ Trace");
}

#[test]
fn the_mouse_can_be_left_to_the_terminal() {
    let project = Project::playing([]);
    project.configure("model = 'chat/m'\nmouse = false");
    let mut terminal = project.workbench(&[]);
    assert!(!terminal.has_mouse());
    terminal.enter("/mouse");
    assert!(eventually(|| terminal.has_mouse()));
    terminal.quit();
}

#[test]
fn the_vim_keymap_has_a_modal_prompt() {
    let project = Project::playing([]);
    project.configure("model = 'chat/m'\nkeymap = 'vim'");
    let terminal = project.workbench(&[]);
    terminal.press(&format!("one two three{ESC}"));
    terminal.wait_for(" normal ");
    terminal.enter(&format!("x0wcw2{ESC}otop{ESC}ddggPA!"));
    assert_eq!(project.server.request(0).last().rsplit("\n\n").next(), Some("top\none 2 thre!"));
}

#[test]
fn a_keymap_is_switched_stored_and_shown_in_the_help() {
    let project = Project::playing([]);
    let mut terminal = project.workbench(&[]);
    terminal.enter("/keymap emacs");
    terminal.wait_for("Ctrl+X o next pane");
    terminal.press("?");
    terminal.wait_for("Alt+V");
    terminal.press("\x07draft\x18");
    terminal.wait_for("Ctrl+X Ctrl+E edit-prompt");
    terminal.press("\x03");
    assert_eq!(terminal.exit_status(), 0);
    assert_has(fs::read_to_string(project.home.join("config.toml")).unwrap(), "keymap = \"emacs\"");
}

#[test]
fn a_theme_uses_only_the_colours_that_the_terminal_has() {
    use vt100::Color::{Default, Idx, Rgb};
    for (variable, value, color) in [
        ("COLORTERM", "truecolor", Rgb(0x8f, 0xd6, 0x94)),
        ("TERM", "xterm-256color", Idx(114)),
        ("TERM", "linux", Idx(2)),
        ("NO_COLOR", "1", Default),
    ] {
        let mut project = Project::playing([]);
        project.configure("model = 'chat/m'\ntheme = 'dark'");
        project.variables.push((variable, value.into()));
        assert_eq!(project.workbench(&[]).color_of("ready"), color, "{value}");
    }
}
