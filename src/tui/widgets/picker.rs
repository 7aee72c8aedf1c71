//! A list that narrows as one types.

use cursive::Vec2;

use super::editor::Editor;
use super::list_cursor::ListCursor;
use crate::text::wrap;
use crate::tui::input::Action;
use crate::tui::look::{Area, Canvas, Role};

/// No name is longer, and the matcher has a limit of its own.
const LONGEST_QUERY: usize = 200;

pub struct PickerItem<T> {
    pub label: String,
    pub detail: String,
    pub value: T,
    /// It stands for what is in force now.
    pub is_current: bool,
}

pub struct Picker<T> {
    items: Vec<PickerItem<T>>,
    query: Editor,
    /// These are places in `items`, the best first.
    matches: Vec<usize>,
    list_cursor: ListCursor,
    /// Once the user has moved or typed, new items leave the cursor alone.
    is_touched: bool,
    area: Area,
}

impl<T> PickerItem<T> {
    pub fn new(label: impl Into<String>, detail: impl Into<String>, value: impl Into<T>) -> Self {
        Self { label: label.into(), detail: detail.into(), value: value.into(), is_current: false }
    }
}

impl<T> Picker<T> {
    pub fn new(items: Vec<PickerItem<T>>) -> Self {
        Self {
            matches: (0..items.len()).collect(),
            items,
            query: Editor::default(),
            list_cursor: ListCursor::default(),
            is_touched: false,
            area: Area::default(),
        }
    }

    pub fn query(&self) -> &str {
        self.query.text().trim()
    }

    pub fn rows_wanted(&self) -> usize {
        self.items.len() + 2
    }

    pub fn selected_value(&mut self) -> Option<&mut T> {
        self.matches.get(self.list_cursor.index).map(|&at| &mut self.items[at].value)
    }

    /// Adds those of `items` that are not there yet.
    pub fn add(&mut self, mut items: Vec<PickerItem<T>>, at_top: bool) {
        items.retain(|new| self.items.iter().all(|old| old.label != new.label));
        let (place, shift) = if at_top { (0, items.len()) } else { (self.items.len(), 0) };
        let selected = self
            .matches
            .get(self.list_cursor.index)
            .map(|at| at + shift)
            .filter(|_| self.is_touched);
        self.items.splice(place..place, items);
        self.filter();
        self.list_cursor.index =
            self.matches.iter().position(|&at| Some(at) == selected).unwrap_or(0);
    }

    /// Returns whether there is a row there.
    pub fn select_at(&mut self, point: Vec2) -> bool {
        let list = self.area.split_top(2).1;
        list.contains(point) && self.list_cursor.select_row(point.y - list.y)
    }

    pub fn select_current(&mut self) {
        let place = self.matches.iter().position(|&at| self.items[at].is_current);
        if let Some(place) = place.filter(|_| !self.is_touched) {
            self.list_cursor.index = place;
            self.is_touched = true;
        }
    }

    pub fn insert(&mut self, text: &str) {
        self.is_touched = true;
        self.query.insert(&text.replace('\n', " "));
        self.filter();
    }

    pub fn act(&mut self, action: Action) {
        self.is_touched = true;
        if action.distance(1).is_some() {
            self.list_cursor.act(action, self.matches.len());
        } else if action != Action::Newline && self.query.act(action) {
            self.filter();
        }
    }

    pub fn layout(&mut self, area: Area) {
        self.area = area;
        self.query.layout(area.width.saturating_sub(2), 1);
        self.list_cursor.layout(self.matches.len(), area.height.saturating_sub(2));
    }

    pub fn cursor(&self) -> Vec2 {
        self.query.cursor() + (self.area.x + 2, self.area.y)
    }

    pub fn draw(&self, canvas: Canvas) {
        let (query, list) = self.area.split_top(2);
        canvas.at(query).print(0, 0, "›", Role::User);
        self.query.draw(canvas.at(query.split_left(2).1));
        let canvas = canvas.at(list);
        if self.matches.is_empty() {
            canvas.placeholder("Nothing matches.");
        }
        let widest = |text: fn(&PickerItem<T>) -> &str| {
            self.items.iter().map(|item| text(item).len()).max().unwrap_or(0)
        };
        let beside_details = list.width.saturating_sub(widest(|item| &item.detail) + 4);
        let label_width =
            widest(|item| &item.label).min(beside_details.max(list.width * 3 / 5)).max(20);
        for (y, place) in self.list_cursor.visible().enumerate() {
            let item = &self.items[self.matches[place]];
            let is_selected = place == self.list_cursor.index;
            let [marker, label, detail] = if is_selected {
                [Role::Selection; 3]
            } else {
                [Role::Text, Role::Text, Role::Muted]
            };
            canvas.fill_row(y, marker);
            canvas.print(0, y, if is_selected { "▸" } else { "" }, marker);
            let room =
                if item.detail.is_empty() { list.width.saturating_sub(2) } else { label_width };
            canvas.print(2, y, &wrap::clip(&item.label, room), label);
            canvas.print(
                label_width + 4,
                y,
                &wrap::clip(&item.detail, list.width.saturating_sub(label_width + 4)),
                detail,
            );
        }
    }

    fn filter(&mut self) {
        let labels: Vec<&str> = self.items.iter().map(|item| &*item.label).collect();
        self.matches = best_matches(self.query(), &labels);
        // Scattered letters match almost any sentence, so whole words hide the rest.
        let words = self.query().to_lowercase();
        let has_words = |&at: &usize| {
            words.split_whitespace().all(|word| labels[at].to_lowercase().contains(word))
        };
        if self.matches.iter().any(has_words) {
            self.matches.retain(has_words);
        }
        self.list_cursor.index = 0;
    }
}

/// Returns the places of the labels that `query` matches fuzzily, best first.
pub fn best_matches(query: &str, labels: &[impl AsRef<str>]) -> Vec<usize> {
    match query {
        "" => (0..labels.len()).collect(),
        _ if query.len() > LONGEST_QUERY => Vec::new(),
        _ => {
            let found =
                frizbee::Matcher::from_query(query, &frizbee::Config::default()).match_list(labels);
            found.into_iter().map(|found| found.index as usize).collect()
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn items_that_arrive_later_are_matched_too() {
        let items = |labels: &[&str]| {
            labels.iter().map(|&label| PickerItem::<String>::new(label, "", label)).collect()
        };
        let mut picker = Picker::new(Vec::new());
        picker.insert("sonnet56");
        picker.add(items(&["anthropic/claude-sonnet-5-5", "anthropic/claude-sonnet-5-6"]), true);
        assert_eq!(picker.selected_value().unwrap(), "anthropic/claude-sonnet-5-6");
        picker.add(items(&["a/m", "responses/m"]), true);
        assert_eq!(picker.selected_value().unwrap(), "anthropic/claude-sonnet-5-6");
    }
}
