package repartition

import (
	"maps"
	"reflect"
	"slices"
	"testing"

	"bridge/core/internal/journal"
	"bridge/core/internal/journal/journaltest"
	"bridge/core/internal/kind"
	"bridge/core/internal/message"
	"bridge/core/internal/partset"
	"bridge/core/internal/record"
	"bridge/core/internal/retained"
)

func partitions(disks ...*journaltest.Disk) (all []journal.Partition) {
	for _, d := range disks {
		all = append(all, d)
	}
	return all
}

func TestStoreIsSpreadOverPartitionsAndGatheredAgainWhole(t *testing.T) {
	name := "q"
	for partset.Home(name, 2) != 1 {
		name += "q"
	}
	rule, user, adapters := record.RuleKey(message.QueueAddress(name)), record.TableKey(record.UserTable, "u"), record.TableKey("t", "k")
	single := journaltest.NewDisk()
	for _, key := range []string{record.ItemKey(7, "k"), rule, user, adapters} {
		single.Records[key] = []byte("{}")
	}
	single.Records[record.QueueKey(7)] = record.New("", record.Queue{Kind: kind.Named, Name: name}).Value
	single.Stored = []journal.Stored{{Message: &message.Message{ID: 9}, Holds: []journal.Hold{{Queue: retained.Holder}, {Queue: 7}}}}

	first, second := journaltest.NewDisk(), journaltest.NewDisk()
	if err := Copy(partitions(single), partitions(first, second)); err != nil {
		t.Fatal(err)
	}
	for d, want := range map[*journaltest.Disk][]string{first: {rule, adapters, user}, second: {"item/7/k", "queue/7", rule, user}} {
		if got := slices.Sorted(maps.Keys(d.Records)); !slices.Equal(got, want) || len(d.Stored) != 1 || len(d.Stored[0].Holds) != 1 {
			t.Errorf("a partition has %q, want %q, and the messages %+v", got, want, d.Stored)
		}
	}

	second.Records[record.ReceiptKey(0)] = []byte("1")
	again := journaltest.NewDisk()
	if err := Copy(partitions(first, second), partitions(again)); err != nil {
		t.Fatal(err)
	}
	if !reflect.DeepEqual(again.Records, single.Records) || !reflect.DeepEqual(again.Stored, single.Stored) {
		t.Errorf("it came back as %q and %+v", again.Records, again.Stored)
	}
}
