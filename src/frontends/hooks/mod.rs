//! Hooks for coding agents. Each hook is a short process that the agent starts before and after a
//! tool call, so the call itself is a detached attempt that goes on in the agent.

pub(crate) mod agents;
pub(crate) mod event;
pub(crate) mod install;
