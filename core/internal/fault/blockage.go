package fault

import (
	"cmp"
	"slices"
	"strconv"
	"strings"
)

// MostBlockages bounds what MergeBlockages returns.
const MostBlockages = 10

// A Blockage is one cause for which publishers wait.
type Blockage struct {
	Cause      string // names the limit, as a refusal would
	Publishers int64
}

// Queue returns the queue that the cause names, or "". A cause crosses partitions only as
// text, in which the queue is the first thing that is quoted.
func (b Blockage) Queue() string {
	at := strings.IndexByte(b.Cause, '"')
	if at < 0 {
		return ""
	}
	quoted, _ := strconv.QuotedPrefix(b.Cause[at:]) // what is not quoted names no queue
	name, _ := strconv.Unquote(quoted)
	return name
}

// MergeBlockages adds up those with one cause, and returns the commonest first.
func MergeBlockages(all []Blockage) (merged []Blockage) {
	counts := make(map[string]int64)
	for _, b := range all {
		counts[b.Cause] += b.Publishers
	}
	for cause, n := range counts {
		merged = append(merged, Blockage{cause, n})
	}
	slices.SortFunc(merged, func(a, b Blockage) int {
		return cmp.Or(cmp.Compare(b.Publishers, a.Publishers), cmp.Compare(a.Cause, b.Cause))
	})
	return merged[:min(len(merged), MostBlockages)]
}
