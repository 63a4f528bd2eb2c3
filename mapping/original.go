package mapping

import "bridge/core"

// OriginalDestinationHeader tells a receiver where a message was sent, if it arrives under another name.
const OriginalDestinationHeader = "original-destination"

// OriginalPath returns that header's value, written as Path does, for a message that arrives from an address.
// It reports false if the message was sent to that address.
func OriginalPath(m *core.Message, from core.Address) (string, bool) {
	original := m.OriginalDestination()
	if original == from {
		return "", false
	}
	return Path(original), true
}
