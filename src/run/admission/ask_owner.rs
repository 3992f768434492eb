//! Having the owner of a live run carry a command out, whichever process that is.

use std::time::Duration;

use jiff::Timestamp;

use crate::domain::request::Command;
use crate::run::RunError;
use crate::store::journal::{self, Journal};
use crate::store::ledger::Receipt;
use crate::store::live::mailbox::{self, Control, OwnerRequest};

const POLL: Duration = Duration::from_millis(20);
/// An owner that acts at the last moment gets this long to say so.
const GRACE: Duration = Duration::from_secs(1);

/// An owner's refusal is an error, and not one of these.
pub enum OwnerReply {
    Accepted,
    /// The run ended first, and the command was not carried out.
    RunEnded,
}

pub fn ask_owner(journal: &mut Journal, command: Command) -> Result<OwnerReply, RunError> {
    let request = OwnerRequest::new(command);
    mailbox::post(&journal.dir, &Control::Request(Box::new(request.clone())))?;
    let reply = await_receipt(journal, &request);
    mailbox::withdraw(&journal.dir, &request.id);
    reply
}

pub fn await_receipt(
    journal: &mut Journal,
    request: &OwnerRequest,
) -> Result<OwnerReply, RunError> {
    loop {
        let is_late = Timestamp::now() > request.expires + GRACE;
        let is_owned = journal::is_owned(&journal.dir);
        journal.catch_up()?;
        match journal.ledger.receipts.get(&request.id) {
            Some(Receipt::Acknowledged) => return Ok(OwnerReply::Accepted),
            Some(Receipt::Declined) => {
                return Err(RunError::NotInPass { run_id: journal.id.clone() });
            }
            None if !is_owned => return Ok(OwnerReply::RunEnded),
            None if is_late => {
                let obstacle = "did not take this call in time";
                return Err(RunError::StillRunning { run_id: journal.id.clone(), obstacle });
            }
            None => std::thread::sleep(POLL),
        }
    }
}
