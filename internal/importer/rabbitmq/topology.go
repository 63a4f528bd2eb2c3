package rabbitmq

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"

	"bridge/core"
	"bridge/internal/importer/datadir"
	"bridge/mapping"
)

func (im *Import) translateTopology() {
	policyOf := im.policyFinder()
	for _, e := range im.Exchanges {
		im.translateExchange(e, policyOf(e.VHost, e.Name, true))
	}
	for _, q := range im.Queues {
		if err := im.translateQueue(q, policyOf(q.VHost, q.Name, false)); err != nil {
			im.note("queue %q in %q is left out: %v", q.Name, q.VHost, err)
		}
	}
	for _, b := range im.Bindings {
		namespace := namespaceOf(b.VHost)
		binding := core.Binding{Source: namespace.Name(b.Source), Destination: namespace.Queue(b.Destination).Name, Key: b.Key}
		if b.DestinationType == "exchange" {
			binding.Destination, binding.ToExchange = namespace.Name(b.Destination), true
		}
		for _, name := range slices.Sorted(maps.Keys(b.Arguments)) {
			argument := core.BindingArgument{Name: name, AnyValue: b.Arguments[name] == nil}
			if !argument.AnyValue {
				argument.Value = fmt.Sprint(b.Arguments[name])
			}
			binding.Arguments = append(binding.Arguments, argument)
		}
		im.bindings = append(im.bindings, binding)
	}
}

func (im *Import) translateExchange(e exchange, p *policy) {
	namespace := namespaceOf(e.VHost)
	declared := core.Exchange{Name: namespace.Name(e.Name), Kind: core.ExchangeKind(e.Type), Durable: e.Durable, AutoDelete: e.AutoDelete, Internal: e.Internal}
	if alternate, _ := e.Arguments["alternate-exchange"].(string); alternate != "" {
		declared.Alternate = namespace.Name(alternate)
	} else if alternate, _ := p.Definition["alternate-exchange"].(string); alternate != "" {
		declared.Alternate, declared.ByPolicy = namespace.Name(alternate), true
	}
	switch err := declared.Check(); {
	case e.Name == "" || strings.HasPrefix(e.Name, "amq."): // It is built in.
	case err != nil:
		im.note("exchange %q in %q is left out: %v", e.Name, e.VHost, err)
	default:
		im.exchanges = append(im.exchanges, declared)
	}
}

func (im *Import) translateQueue(q queue, p *policy) error {
	terms := core.QueueTerms{Name: namespaceOf(q.VHost).Queue(q.Name).Name, Durable: true, AutoDelete: q.AutoDelete}
	if !q.Durable {
		return errors.New("it is not durable")
	}
	if err := mapping.ApplyQueueArguments(&terms, q.Arguments); err != nil {
		return err
	}
	if terms.DeadLetters == nil {
		if err := mapping.ApplyQueueArguments(&terms, p.arguments(storedKeys)); err != nil {
			return err
		}
		terms.ByPolicy = terms.DeadLetters != nil
	}
	im.queues = append(im.queues, terms)
	return nil
}

// Load stores the exchanges, queues and bindings in a data folder, and makes that the
// configuration's data_dir. The folder must be empty or missing, and is empty again after an error.
func (im *Import) Load(ctx context.Context, dir string) (err error) {
	if im.document.DataDir, err = filepath.Abs(dir); err != nil {
		return err
	}
	return datadir.Fill(dir, core.Settings{}, func(broker *core.Broker) error {
		client, err := broker.Connect(core.ClientInfo{Trusted: true, Hidden: true}, io.Discard, nil)
		if err != nil {
			return err
		}
		defer client.Close(nil)
		im.exchanges = declareAll(ctx, im, im.exchanges, func(e core.Exchange) error {
			return describe(client.Declarer().DeclareExchange(e), "exchange %q", e.Name)
		})
		im.queues = declareAll(ctx, im, im.queues, func(q core.QueueTerms) error {
			_, err := client.Declarer().DeclareQueue(q)
			return describe(err, "queue %q", q.Name)
		})
		im.bindings = declareAll(ctx, im, im.bindings, func(b core.Binding) error {
			return describe(client.Declarer().AddBinding(b), "the binding from %q to %q with the key %q", b.Source, b.Destination, b.Key)
		})
		return ctx.Err()
	})
}

func describe(err error, format string, args ...any) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%s is left out: %w", fmt.Sprintf(format, args...), err)
}

// declareAll returns the items that were taken, and notes the others. It declares many at once, so that they share their syncs.
func declareAll[T any](ctx context.Context, im *Import, items []T, declare func(T) error) (taken []T) {
	const atOnce = 256
	var declaring errgroup.Group
	declaring.SetLimit(atOnce)
	failures := make([]error, len(items))
	for i := 0; i < len(items) && ctx.Err() == nil; i++ {
		declaring.Go(func() error {
			failures[i] = declare(items[i])
			return nil
		})
	}
	_ = declaring.Wait() // None returns an error.
	for i, failure := range failures {
		if failure != nil {
			im.note("%v", failure)
		} else {
			taken = append(taken, items[i])
		}
	}
	return taken
}
