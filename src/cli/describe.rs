//! `describe`: the listing that a model would see.

use super::{Success, say, say_json};
use crate::config::Settings;
use crate::mcp::listing::Listing;

#[derive(clap::Args)]
pub struct DescribeArgs {
    /// Print the instructions and the tool list as JSON
    #[arg(long)]
    json: bool,
}

pub fn describe(args: &DescribeArgs, settings: &Settings) -> Success {
    let listing = Listing::new(settings)?;
    let tool = listing.tool();
    if args.json {
        say_json(&serde_json::json!({ "instructions": listing.instructions, "tools": [tool] }))?;
        return Ok(true);
    }
    say(&format!("Variant: {}", settings.variant_name()))?;
    say(&format!("Server instructions: {}", listing.instructions.as_deref().unwrap_or("(none)")))?;
    say(&format!("\n{}\n{}\n", tool.name, listing.description))?;
    for (name, property) in tool.input_schema["properties"].as_object().into_iter().flatten() {
        let text = |key: &str| property[key].as_str().unwrap_or_default();
        say(&format!("  {name} ({}): {}", text("type"), text("description")))?;
    }
    Ok(true)
}
