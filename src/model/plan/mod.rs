//! Compares what is desired with what exists, and says what to do about it.
//!
//! [`next_stage`] is the whole policy. The loop runs one stage, observes and asks again; [`forecast`]
//! does the same against predicted effects, which is what `diff` prints.

mod blocked;
mod forecast;
pub mod quorum;
mod rules;
mod step;
mod target;

pub use blocked::Blocked;
pub use forecast::{Plan, forecast};
pub use rules::next_stage;
pub use step::{Step, Wait};
pub use target::{balancer_config, balancer_shape, next_record, record, setup};

#[derive(Clone, Debug, Default)]
pub struct Policy {
    pub allow_data_loss: bool,
    /// Names this run, which may carry on only with a first start that it began itself.
    pub run: String,
    /// The cluster must be this run's own: volumes that another left are not healed from.
    pub fresh: bool,
}
