//! Hooks for coding agents. Each hook is a short process that the agent starts before or after a
//! tool call, so the call itself is a detached attempt that goes on in the agent.

mod after;
pub(crate) mod agents;
mod before;
mod briefing;
mod describe;
pub(crate) mod event;
mod handle;
mod hook;
mod identity;
pub(crate) mod install;
mod learned;
mod outward;
mod permission;

pub(crate) use handle::handle;
pub(crate) use hook::Setup;
pub(crate) use permission::judge_only;
