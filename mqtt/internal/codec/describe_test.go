package codec

import "testing"

// A traced client's packets are described before they are checked.
func FuzzDescribeTakesAnyBytes(f *testing.F) {
	f.Add([]byte("\x32\x0a\x00\x01a\x00\x07\x03\x23\x00\x02x\x82\x07\x00\x01\x00\x00\x01#\x01\xe0\x00"))
	f.Add([]byte("\x30\x06\x00\x01a\x02\x23\x00"))
	f.Add([]byte("\x30\x06\x00\x01a\x02\xff\x23"))
	f.Fuzz(func(t *testing.T, b []byte) {
		for _, v := range []Version{V311, V5} {
			for _, text := range v.DescribeAll(b) {
				if len(text) > 64<<10 {
					t.Errorf("a description has %d bytes", len(text))
				}
			}
		}
	})
}
