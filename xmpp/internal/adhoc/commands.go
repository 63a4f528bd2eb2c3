package adhoc

import (
	"context"
	"strconv"

	"bridge/core"
	"bridge/deadstore"
	"bridge/internal/xmlstream"
	"bridge/purge"
	"bridge/xmpp/internal/stanza"
)

// A command acts on one queue.
type command struct {
	node, name string
	actions    []core.Action  // any of them permits it
	audit      string         // what the audit log calls it, if it changes something
	fields     []stanza.Field // of its form, besides the queue
	run        func(ctx context.Context, b *core.Broker, user core.Identity, form map[string]string) (xmlstream.XML, error)
}

var selectorField = stanza.Field{Name: "selector", Type: "text-single", Label: "Only messages that match this selector"}

var commands = []command{
	{
		node: "urn:bridge:commands#depth", name: "Show a queue's depth", run: showDepth,
		actions: []core.Action{core.ActionBrowse, core.ActionPurge, core.ActionRedrive, core.ActionManage},
	},
	{
		node: "urn:bridge:commands#purge", name: "Purge a queue", run: purgeQueue,
		actions: []core.Action{core.ActionPurge}, audit: "purge queue",
		fields: []stanza.Field{selectorField, {Name: "keep_dead", Type: "boolean", Label: "Keep its dead letters", Value: "0"}},
	},
	{
		node: "urn:bridge:commands#redrive", name: "Redrive a dead store", run: redrive,
		actions: []core.Action{core.ActionRedrive}, audit: "redrive", fields: []stanza.Field{selectorField},
	},
}

func showDepth(ctx context.Context, b *core.Broker, _ core.Identity, form map[string]string) (xmlstream.XML, error) {
	q, err := b.Operator().Describe(ctx, form[queueField])
	if err != nil {
		return "", err
	}
	note := xmlstream.Format("%s: %d ready, %d delayed, %d unacked.", q.Name, q.Ready, q.Delayed, q.Unacked)
	return result(note, figure("ready", "Ready", q.Ready), figure("delayed", "Delayed", q.Delayed), figure("unacked", "Unacked", q.Unacked),
		figure("bytes", "Bytes", q.Bytes), figure("consumers", "Consumers", q.Consumers)), nil
}

func purgeQueue(ctx context.Context, b *core.Broker, user core.Identity, form map[string]string) (xmlstream.XML, error) {
	keepDead, _ := stanza.ParseFlag(form["keep_dead"]) // it has been checked
	r, err := purge.Queue(ctx, b, form[queueField], purge.Options{User: user, Selector: form[selectorField.Name], KeepDead: keepDead})
	if err != nil {
		return "", err
	}
	return result(xmlstream.Format("Purged %d from %s.", r.Purged, form[queueField]), figure("purged", "Purged", r.Purged),
		figure("dead_purged", "Dead letters purged", r.DeadPurged), figure("unacked", "Left on the wire", r.Unacked)), nil
}

func redrive(ctx context.Context, b *core.Broker, user core.Identity, form map[string]string) (xmlstream.XML, error) {
	moved, err := deadstore.Redrive(ctx, b, form[queueField], deadstore.Options{User: user, Selector: form[selectorField.Name]})
	if err != nil {
		return "", err
	}
	return result(xmlstream.Format("Redrove %d from %s.", moved, form[queueField]), figure("redriven", "Redriven", moved)), nil
}

// result returns a sentence for people, and the figures for programs.
func result(note xmlstream.XML, figures ...stanza.Field) xmlstream.XML {
	return "<note type='info'>" + note + "</note>" + stanza.Form("result", formType, figures...)
}

func figure(name, label string, n int64) stanza.Field {
	return stanza.Field{Name: name, Type: "text-single", Label: label, Value: strconv.FormatInt(n, 10)}
}
