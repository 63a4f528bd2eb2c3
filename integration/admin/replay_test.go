package admin_test

import "testing"

func TestCommandsReadAndCopyTheHistory(t *testing.T) {
	c := start(t, `
topics: [{match: "s/#", history: 100}]
queues: [{match: small, max_messages: 2}]`)
	c.runWithInput(0, "1\n2", "pub", "s/a", "--lines")
	c.runWithInput(0, "3", "pub", "s/b", "--lines")
	holds(t, c.run(0, "sub", "s/#", "--since", "1h", "-n", "3"), "s/a 1 s/a 2 s/b 3")
	holds(t, c.run(0, "sub", "s/b", "+/a", "s/a", "--since", "1h", "-n", "3"), "s/a 1 s/a 2 s/b 3")
	holds(t, c.run(0, "replay", "s/#", "--since", "1d", "--to", "queue:again", "--selector", "$ > 1"), "Copied 2 messages from s/# to again.")
	equal(t, "the copies", bodies(t, c.run(0, "browse", "again", "--json")), "2 3")
	holds(t, c.run(0, "replay", "s/#", "--since", "2h", "--until", "1h", "--to", "again"), "Copied 0 messages")
	holds(t, c.run(1, "replay", "s/#", "--since", "1d", "--to", "small"), "stopped after 2 messages")

	holds(t, c.run(2, "replay", "s/#", "--since", "yesterday", "--to", "again"), "write how long ago")
	holds(t, c.run(2, "replay", "s/#", "--since", "1d", "--to", "topic:s/a"), "give a queue")
	holds(t, c.run(2, "sub", "queue:again", "--since", "1h"), "a queue has no history")
}
