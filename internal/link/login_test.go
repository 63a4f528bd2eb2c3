package link

import "testing"

func TestLinkFindsTheLevelThatARemoteTakes(t *testing.T) {
	for name, test := range map[string]struct {
		version string
		answer  func(level byte, attempt int) error
		want    byte
	}{
		"refuses 5": {"", func(level byte, _ int) error {
			return map[byte]error{level5: errLevel}[level]
		}, level311Bridge},
		"closes on the bridge bit, and on every third attempt": {"3.1.1", func(level byte, attempt int) error {
			return map[bool]error{true: errClosed}[level == level311Bridge || attempt%3 == 1]
		}, level311},
		"is out of reach for an odd number of attempts": {"3.1.1", func(_ byte, attempt int) error {
			return map[bool]error{true: errClosed}[attempt < 5]
		}, level311Bridge},
	} {
		var d dialect
		var got byte
		for attempt := 0; got == 0 && attempt < 20; attempt++ {
			level := d.level(test.version)
			err := test.answer(level, attempt)
			if again := d.learn(test.version, level, err); err == nil && !again {
				got = level
			}
		}
		if got != test.want {
			t.Errorf("a remote that %s: the link settles on level %#x, want %#x", name, got, test.want)
		}
	}
}
