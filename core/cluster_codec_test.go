package core

import (
	"bytes"
	"testing"

	"bridge/core/internal/message"
	"bridge/internal/binenc"
)

func FuzzTransactionFromAnotherPartition(f *testing.F) {
	var seed binenc.Writer
	writeTx(&seed, &Tx{
		sends: []send{
			{message: &Message{To: TopicAddress("a/b"), Body: []byte("x"), Headers: []Header{{Name: "k", Value: "v"}}}, part: &partTarget{source: true, queues: []string{"q"}, bound: []string{"r"}}},
			{message: &Message{To: QueueAddress("q"), Death: &Death{Trail: []Address{QueueAddress("dead")}}}, into: "q"},
		},
		removals: []removal{{from: "dead", id: 7}},
	})
	f.Add(seed.B)
	f.Add(seed.B[:len(seed.B)/2])
	rewrite := func(data []byte) ([]byte, error) {
		var w binenc.Writer
		r := binenc.NewReader(data)
		tx, _ := readTx(r, message.Read)
		writeTx(&w, tx)
		return w.B, r.Err()
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		once, _ := rewrite(data)
		if twice, err := rewrite(once); err != nil || !bytes.Equal(once, twice) {
			t.Fatalf("%x became %x (%v)", once, twice, err)
		}
	})
}
