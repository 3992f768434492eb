/* The kernel maps a program's code in large blocks, so a function that is called drags its
   neighbours into memory. Gathering what only workers and other commands call saves the idle
   server over 1 MB. A pattern that stops matching costs that memory and nothing else. */
SECTIONS {
  .text.rest : {
    *(.text.*jsonschema* .text.*referencing* .text.*fluent_uri* .text.*num_bigint* .text.*fraction*)
    *(.text.*regex* .text.*aho_corasick* .text.*globset* .text.*6ignore* .text.*3csv* .text.*encoding_rs*)
    *(.text.*rustls* .text.*webpki* .text.*4ring* .text.*ureq* .text.*4http* .text.ring_core*)
    *(.text.*indicatif* .text.*toml_edit* .text.*jsonc_parser* .text.*clap_complete* .text.*clap_mangen*)
    *(.text.*experiment* .text.*builtin* .text.*6worker* .text.*..worker..* .text.*inspect* .text.*doctor* .text.*install* .text.*workspace*)
  }
} INSERT AFTER .text;
