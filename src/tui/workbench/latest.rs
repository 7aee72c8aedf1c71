//! Background work of which only the latest request matters, such as a preview or a search.

use super::Workbench;

type Job = Box<dyn FnOnce(&mut Workbench) + Send + Sync>;

/// One job runs at a time, and one waits. Without that, a burst of requests would load as many
/// copies of the same thing at once.
#[derive(Default)]
pub struct Latest {
    is_running: bool,
    waiting: Option<Job>,
}

impl Latest {
    /// As `Workbench::in_background`, in the lane that `lane` picks.
    pub fn run<T: Send + 'static>(
        workbench: &mut Workbench,
        lane: fn(&mut Workbench) -> &mut Self,
        work: impl FnOnce() -> T + Send + Sync + 'static,
        finish: impl FnOnce(&mut Workbench, T) + Send + Sync + 'static,
    ) {
        let start = move |workbench: &mut Workbench| {
            lane(workbench).is_running = true;
            workbench.in_background(work, move |workbench, result| {
                lane(workbench).is_running = false;
                match lane(workbench).waiting.take() {
                    Some(next) => next(workbench),
                    None => finish(workbench, result),
                }
            });
        };
        if lane(workbench).is_running {
            lane(workbench).waiting = Some(Box::new(start));
        } else {
            start(workbench);
        }
    }
}

#[derive(Default)]
pub struct Lanes {
    pub changes: Latest,
    pub colors_of_changes: Latest,
    pub colors_of_pending: Latest,
    pub preview: Latest,
    pub search: Latest,
    pub rebase: Latest,
}
