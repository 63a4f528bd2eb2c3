package peer

import (
	"strings"
	"testing"

	"bridge/internal/xmlstream"
)

func TestMessageFitsAnyStanzaSizeThatHasRoomForIt(t *testing.T) {
	content := xmlstream.XML(strings.Repeat("x", 2*ReplyBytes))
	for size, want := range map[int]bool{0: true, 2 * ReplyBytes: false, 3 * ReplyBytes: true} {
		if got := (&Peer{Options: Options{StanzaSize: size}}).Fits(content); got != want {
			t.Errorf("with a stanza size of %d: got %t", size, got)
		}
	}
}
