package table

import (
	"fmt"
	"maps"
	"slices"
	"testing"

	"bridge/core/internal/journal"
	"bridge/core/internal/message"
)

// A disk lists the records that it is given.
type disk struct {
	journal.Partition
	records []string
}

func (d *disk) Commit(b *journal.Batch) error {
	for _, s := range b.State {
		if s.Value == nil {
			d.records = append(d.records, "delete "+s.Key)
		} else {
			d.records = append(d.records, fmt.Sprintf("%s=%s", s.Key, s.Value))
		}
	}
	return nil
}

func (*disk) Close() error { return nil }

func TestTableWritesOnlyWhatChangesTheStore(t *testing.T) {
	for prefix, want := range map[string][]string{"t/": {"t/a=1", "t/a=", "delete t/old", "delete t/a"}, "": nil} {
		d := new(disk)
		j := journal.New(journal.Options{
			Partition: d, Memory: new(message.Memory), Failure: journal.NewFailure(func(error) {}),
			Owned: func() error { return nil }, Committed: func() {},
		})
		values := Make(j, prefix)
		Restore(&values, "old", []byte("0"))
		values.Put("a", []byte("1"))
		values.Update("a", []byte("1"))
		values.Update("a", nil)
		values.Delete("none")
		values.Delete("old")
		if _, ok := values.Get("a"); !ok {
			t.Error("an empty value should be kept")
		}
		Close(&values)
		values.Put("late", nil)
		if err := j.Close(); err != nil {
			t.Fatal(err)
		}
		if left := maps.Collect(values.All()); len(left) > 0 || !slices.Equal(d.records, want) {
			t.Errorf("with prefix %q it holds %q and wrote %q, want %q", prefix, left, d.records, want)
		}
	}
}
