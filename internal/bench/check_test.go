package bench

import (
	"bytes"
	"slices"
	"testing"
	"time"
)

func TestStampSurvivesThePayload(t *testing.T) {
	want, payload := stamp{65534, 1<<40 - 2, 47 * time.Hour}, make([]byte, stampBytes)
	want.write(payload)
	if got, ok := readStamp(payload); !ok || got != want {
		t.Errorf("got %+v, want %+v", got, want)
	}
}

func TestDeliveryCheckTellsFaultsApart(t *testing.T) {
	blank := append([]byte("~RUN01"), bytes.Repeat([]byte("."), 58)...)
	message := func(publisher int, number int64) []byte {
		payload := slices.Clone(blank)
		stamp{publisher: publisher, number: number}.write(payload)
		return payload
	}
	for name, c := range map[string]struct {
		payloads [][]byte
		want     [4]int64 // delivered, repeated, reordered, damaged
	}{
		"in order":          {[][]byte{message(0, 0), message(1, 0), message(0, 1)}, [4]int64{3, 0, 0, 0}},
		"a repeat":          {[][]byte{message(0, 0), message(0, 0)}, [4]int64{1, 1, 0, 0}},
		"a late one":        {[][]byte{message(0, 1), message(0, 0), message(0, 2)}, [4]int64{3, 0, 1, 0}},
		"cut short":         {[][]byte{message(0, 0)[:40]}, [4]int64{0, 0, 0, 1}},
		"a changed byte":    {[][]byte{append(message(0, 0)[:63], '!')}, [4]int64{0, 0, 0, 1}},
		"never sent":        {[][]byte{message(0, 1<<39), message(2, 0)}, [4]int64{0, 0, 0, 2}},
		"from another load": {[][]byte{[]byte("hello"), nil}, [4]int64{}},
	} {
		l := &deliveryCheck{blank: blank, sent: func(int) int64 { return 3 }, seen: make([][]uint64, 2)}
		next := make([]int64, 2)
		for _, payload := range c.payloads {
			l.recordLocked(payload, 0, next)
		}
		if got := [4]int64{l.delivered, l.repeated, l.reordered, l.damaged}; got != c.want {
			t.Errorf("%s: got %v, want %v", name, got, c.want)
		}
	}
}

func TestPercentilesAreAtMostTwoPercentHigh(t *testing.T) {
	var odd, all histogram
	for i := 1; i <= 100_000; i += 2 {
		odd.add(time.Duration(i) * time.Microsecond)
		all.add(time.Duration(i+1) * time.Microsecond)
	}
	all.merge(odd)
	for _, q := range []float64{0.001, 0.5, 0.99, 1} {
		want := time.Duration(q*100_000) * time.Microsecond
		if got := all.quantile(q); got < want || got > want+want/50 {
			t.Errorf("quantile %g is %v, want %v", q, got, want)
		}
	}
}
