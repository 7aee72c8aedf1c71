//! The one line with which a start says that something of the user's set-up is not in force.

use crate::agent::shared::Shared;
use crate::config::{Grants, Inventory};
use crate::sys::lock;
use crate::text::{first_few, sha256};

const MOST_NAMED: usize = 3;

/// A fault, or a file that waits for trust, is told of at every start. What crab simply has no use
/// for is told of once, and again only when that changes.
pub fn line(inventory: &Inventory, shared: &Shared) -> Option<String> {
    let settings = &shared.settings;
    let config = &shared.settings.config;
    let distrusted = config.files_to_trust.iter().filter(|file| file.is_trusted != Some(true));
    let waiting: Vec<&str> = distrusted
        .clone()
        .filter(|it| it.is_trusted.is_none() && !it.has_warning)
        .map(|it| &*it.name)
        .collect();
    let faults: Vec<&str> = inventory
        .files
        .values()
        .flat_map(|findings| &findings.faults)
        .map(String::as_str)
        .collect();
    let is_named = |name: &str| {
        waiting.contains(&name)
            || distrusted.clone().any(|file| file.has_warning && file.name == name)
    };
    let partial: Vec<_> = inventory
        .files
        .iter()
        .filter(|(name, findings)| !findings.left_out.is_empty() && !is_named(name))
        .collect();

    let mut parts: Vec<String> = faults.iter().take(MOST_NAMED).map(ToString::to_string).collect();
    parts.extend(
        faults
            .get(MOST_NAMED..)
            .filter(|rest| !rest.is_empty())
            .map(|rest| format!("there are {} more such faults", rest.len())),
    );
    if !waiting.is_empty() {
        parts.push(format!(
            "what is asked for in {} waits for `crab trust`",
            first_few(&waiting, MOST_NAMED)
        ));
    }
    let is_repeat = std::mem::replace(&mut *lock(&shared.told_of_setup), parts.clone()) == parts;
    parts.retain(|_| !is_repeat);

    let home = &settings.home;
    let root = &settings.project.main_root;
    let hash = sha256(format!("{partial:?}"));
    if !partial.is_empty()
        && Grants::load(home, root).is_ok_and(|grants| grants.told_of.as_ref() != Some(&hash))
    {
        // With a home folder that cannot be written, the line only comes again.
        Grants::change(home, root, |grants| grants.told_of = Some(hash)).ok();
        parts.push(format!(
            "some of {} is left out",
            first_few(&partial.iter().map(|(name, _)| &***name).collect::<Vec<_>>(), MOST_NAMED)
        ));
    }
    let account = if settings.attended { "/setup" } else { "`crab doctor`" };
    (!parts.is_empty()).then(|| format!("{}; {account} has the whole account", parts.join("; ")))
}
