//! Choosing a model: the connect screen of a first run, and the list behind `/model`.

use crate::config::{Home, ModelName};
use crate::protocol::{Account, Deferred, HostOp, ModelOffer, Reply, Status};
use crate::text::figures::{UNKNOWN, exact_dollars, short_count};
use crate::tui::effect::{Asker, Effect};
use crate::tui::overlay::{Overlay, OverlayContent, OverlayPurpose};
use crate::tui::widgets::{Picker, PickerItem};

const WELCOME: &str =
    "Pick a model to pair with. It is saved as your default, and /model changes it at any time.";

pub fn open(problem: Option<String>) -> Effect {
    let tour =
        PickerItem::new("Take the tour", "a scripted session that needs no key", Effect::TakeTour);
    let lead = problem.into_iter().chain([WELCOME.into()]).collect::<Vec<_>>().join("\n");
    awaiting_accounts(
        Overlay::picker("Connect", vec![tour]).with_lead(lead),
        OverlayPurpose::Connect,
    )
}

pub fn open_models(query: &str) -> Effect {
    let lead = "Input and output prices are per million tokens. \
         A model that is not listed can be typed in full.";
    let mut overlay = Overlay::picker("Models", Vec::new()).with_lead(lead.into());
    overlay.insert(query);
    awaiting_accounts(overlay, OverlayPurpose::Models)
}

/// Adds accounts or a server's models to the list that has asked for them.
pub fn offer(list: &mut Overlay, reply: Reply, status: &Status, home: &Home) -> Effect {
    let OverlayContent::Picker(picker) = &mut list.content else { return Effect::None };
    let is_connect = list.purpose == OverlayPurpose::Connect;
    let current = status.model.as_ref().map(|model| &model.name);
    let mut next = Effect::None;
    match reply {
        Reply::Accounts(accounts) => {
            if is_connect {
                offer_accounts(picker, &accounts, home, current);
            } else {
                offer_models(picker, &accounts, current);
            }
            next = ask_servers(Asker::ModelList(list.id), &accounts, is_connect);
        }
        Reply::Models { models, address, base_url } => {
            let item = |offer: &ModelOffer| {
                if is_connect {
                    connect_item(&offer.name, format!("at {address}"), base_url.clone(), current)
                } else {
                    model_item(offer, "", current)
                }
            };
            picker.add(models.iter().map(item).collect(), true);
        }
        _ => {}
    }
    picker.select_current();
    next
}

fn awaiting_accounts(list: Overlay, purpose: OverlayPurpose) -> Effect {
    let listing = Effect::ask(Asker::ModelList(list.id), HostOp::ListAccounts);
    Effect::from(list.with_purpose(purpose)).and(listing)
}

fn offer_accounts(
    picker: &mut Picker<Effect>,
    accounts: &[Account],
    home: &Home,
    current: Option<&ModelName>,
) {
    let (ready, unready): (Vec<_>, Vec<_>) = accounts.iter().partition(|account| account.is_usable);
    let found = ready.iter().filter_map(|Account { models, key_source, .. }| {
        let detail = key_source
            .as_ref()
            .map_or("needs no key".into(), |source| format!("key from {source}"));
        Some(connect_item(&models.first()?.name, detail, None, current))
    });
    picker.add(found.collect(), true);
    // A stored key can be replaced here, and one from the environment cannot.
    let stored =
        ready.iter().filter(|it| it.key_source.as_deref() == home.key_file(&it.name).to_str());
    let keyless = unready.iter().filter(|account| account.lacks.is_none());
    let new_keys = keyless.chain(stored).map(|Account { name, key_variables, .. }| {
        let lead = format!(
            "Paste your key. It is kept in {}, which only you can read.",
            home.key_file(name).display()
        );
        let detail = format!("or set {}", key_variables.join(" or "));
        PickerItem::new(
            format!("Enter a key for {name}"),
            detail,
            Overlay::key_field(name.clone()).with_lead(lead),
        )
    });
    let clouds = unready.iter().filter_map(|Account { name, models, lacks, .. }| {
        let id = models.first().map(|offer| offer.name.id.clone()).unwrap_or_default();
        let set_model =
            Effect::request(Deferred::SetModel(ModelName { provider: name.clone(), id }));
        Some(PickerItem::new(format!("Use {name}"), lacks.clone()?, set_model))
    });
    picker.add(new_keys.chain(clouds).collect(), false);
}

fn offer_models(picker: &mut Picker<Effect>, accounts: &[Account], current: Option<&ModelName>) {
    let mut placed: Vec<_> = accounts.iter().filter(|account| account.lacks.is_none()).collect();
    placed.sort_by_key(|account| !account.is_usable);
    let items = placed.iter().flat_map(|account| {
        account.models.iter().map(|offer| {
            model_item(offer, if account.is_usable { "" } else { "  no key" }, current)
        })
    });
    picker.add(items.collect(), true);
}

/// Asks each server that has no models in the settings for its own.
fn ask_servers(asker: Asker, accounts: &[Account], looks_elsewhere: bool) -> Effect {
    let unlisted = accounts.iter().filter(|account| account.is_usable && account.models.is_empty());
    let requests = unlisted.flat_map(|Account { name, also_at, .. }| {
        let elsewhere = also_at.iter().filter(move |_| looks_elsewhere).cloned().map(Some);
        [None]
            .into_iter()
            .chain(elsewhere)
            .map(|base_url| HostOp::ListModels { provider: name.clone(), base_url })
    });
    requests.map(|op| Effect::ask(asker, op)).collect()
}

fn connect_item(
    model: &ModelName,
    detail: String,
    base_url: Option<String>,
    current: Option<&ModelName>,
) -> PickerItem<Effect> {
    let connect = Effect::request(HostOp::Connect { model: model.clone(), base_url });
    let mut item = PickerItem::new(model.to_string(), detail, connect);
    item.is_current = current == Some(model);
    item
}

fn model_item(
    ModelOffer { name, window, is_free, rates }: &ModelOffer,
    remark: &str,
    current: Option<&ModelName>,
) -> PickerItem<Effect> {
    let price = match *rates {
        _ if *is_free => "free".into(),
        Some((input, output)) => format!("{} / {}", exact_dollars(input), exact_dollars(output)),
        None => UNKNOWN.into(),
    };
    let detail = format!("{price:<16}{:>6} window{remark}", short_count(*window));
    let set_model = Effect::request(Deferred::SetModel(name.clone()));
    let mut item = PickerItem::new(name.to_string(), detail, set_model);
    item.is_current = current == Some(name);
    item
}
