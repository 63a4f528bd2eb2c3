package cli

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"bridge/core"
	"bridge/internal/admin/api"
)

type pubFlags struct {
	draft      api.Draft
	headers    []string
	file       string
	lines      bool
	persistent bool
}

func pubCommand() *cobra.Command {
	var f pubFlags
	cmd := &cobra.Command{
		Use:   "pub TOPIC|queue:NAME [BODY]",
		Short: "Publish a message",
		Long:  "Publish BODY, a file, or standard input. It ends once the message is safe.",
		Args:  cobra.RangeArgs(1, 2),
	}
	flags := cmd.Flags()
	flags.StringArrayVarP(&f.headers, "header", "H", nil, "add the header `NAME=VALUE`; may be repeated")
	flags.StringVarP(&f.file, "file", "f", "", "read the body from `FILE`")
	flags.BoolVarP(&f.lines, "lines", "l", false, "publish each line as a message of its own")
	flags.StringVar(&f.draft.ContentType, "content-type", "", "the body's media `TYPE`")
	flags.StringVar(&f.draft.TTL, "ttl", "", "expire after `DURATION`, such as 90s")
	flags.BoolVarP(&f.draft.Retain, "retain", "r", false, "make it the topic's retained message; an empty one clears that")
	flags.BoolVar(&f.persistent, "persistent", true, "keep it across a restart")
	newRemote(cmd, func(r *remote, args []string) error { return r.pub(f, args) })
	return cmd
}

func (r *remote) pub(f pubFlags, args []string) error {
	draft := f.draft
	draft.To, draft.Persistent = api.ParseAddress(args[0], core.TopicAddress).String(), &f.persistent
	var err error
	if draft.HeaderList, err = parseHeaders(f.headers); err != nil {
		return err
	}
	source := r.cmd.InOrStdin()
	switch {
	case len(args) == 2 && f.file != "":
		return usagef("give BODY or --file, not both")
	case len(args) == 2:
		source = strings.NewReader(args[1])
	case f.file != "":
		file, err := os.Open(f.file)
		if err != nil {
			return err
		}
		defer file.Close()
		source = file
	}
	var batch api.Batch
	var published int64
	err = eachBody(source, f.lines, func(body []byte, more bool) error {
		draft.Payload = api.NewPayload(body)
		if batch.Add(draft) && more {
			return nil
		}
		n, err := r.Publish(r.cmd.Context(), &batch)
		published += int64(n)
		return err
	})
	if err != nil && published > 0 {
		return fmt.Errorf("stopped after %s: %w", counted(published, "message"), err)
	} else if err != nil {
		return err
	}
	return r.say(map[string]int64{"published": published}, "Published %s to %s.", counted(published, "message"), draft.To)
}

func parseHeaders(flags []string) (headers []api.Header, err error) {
	for _, flag := range flags {
		name, value, ok := strings.Cut(flag, "=")
		if !ok || name == "" {
			return nil, usagef("--header %q: write NAME=VALUE", flag)
		}
		headers = append(headers, api.Header{Name: name, Value: value})
	}
	return headers, nil
}

// eachBody calls publish with all of source, or with each of its lines.
// more says that the next line has arrived already.
func eachBody(source io.Reader, lines bool, publish func(body []byte, more bool) error) error {
	if !lines {
		body, err := io.ReadAll(source)
		if err != nil {
			return err
		}
		return publish(body, false)
	}
	for reader := bufio.NewReaderSize(source, 64<<10); ; {
		line, err := reader.ReadBytes('\n')
		if err != nil && !errors.Is(err, io.EOF) {
			return err
		}
		if len(line) == 0 {
			return nil
		}
		line = bytes.TrimSuffix(bytes.TrimSuffix(line, []byte("\n")), []byte("\r"))
		ahead, _ := reader.Peek(reader.Buffered()) // reads nothing
		if err := publish(line, bytes.IndexByte(ahead, '\n') >= 0); err != nil {
			return err
		}
	}
}
