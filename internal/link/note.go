package link

import "bridge/core"

// retainedDigest stands for what a topic retains after m: "" if m clears it.
func retainedDigest(m *core.Message) string {
	if len(m.Body) == 0 {
		return ""
	}
	return messageDigest(m)
}

// A retainedNote records what the remote retains. It is written only after
// the message is here, for a crash in between must not leave us thinking that we have it.
type retainedNote struct {
	memory        *memory
	topic, digest string
	postponed     bool
}

func (m *memory) newNote(retained *core.Message) *retainedNote {
	return &retainedNote{memory: m, topic: retained.To.Name, digest: retainedDigest(retained)}
}

func (n *retainedNote) write() {
	if !n.postponed {
		n.memory.noteRetained(n.topic, n.digest)
	}
}

// postpone is for a message that has found no room. Until it has arrived, the topic has a digest that matches nothing. n may be nil.
func (n *retainedNote) postpone() (arrived func()) {
	if n == nil {
		return func() {}
	}
	meanwhile := "parked " + n.digest
	n.postponed = true
	n.memory.noteRetained(n.topic, meanwhile)
	return func() {
		if n.memory.get(keyRetained+n.topic) == meanwhile { // else there has been news since
			n.memory.noteRetained(n.topic, n.digest)
		}
	}
}
