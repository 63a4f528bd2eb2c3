package format

import (
	"fmt"
	"slices"
	"strconv"
	"text/template"
	"text/template/parse"
)

// The hooks are functions that rewrite puts into a template. Its author cannot call them.
const (
	printHook  = "_print"  // ends each action that prints
	resultHook = "_result" // follows each call
	repeatHook = "_repeat" // starts each turn of a loop, and each named template
)

// The least that a turn of a loop, and a call of a named template, cost.
const (
	turnWork = 16
	callWork = 1024
)

func (r *run) hooks() template.FuncMap {
	return template.FuncMap{
		printHook: func(v any) string {
			r.printedMissing = r.printedMissing || v == nil
			return textOf(v)
		},
		resultHook: func(v any) (any, error) {
			text, _ := v.(string)
			return v, r.spend(int64(len(text)))
		},
		repeatHook: func(work int64) (string, error) { return "", r.spend(work) },
	}
}

// reads says what a format takes from a JSON body.
type reads struct {
	keys  []string // those that follow .JSON
	whole bool     // .JSON also stands alone
}

// A rewriter walks a template once. It adds the hooks, checks the fields and notes the reads.
type rewriter struct {
	reads
	main  bool // $ is the message
	calls bool // it has met a call of a template, which may be of the main one
	err   error
}

func rewrite(parsed *template.Template) (reads, error) {
	var w rewriter
	for _, t := range parsed.Templates() {
		w.main = t == parsed
		w.list(t.Root, w.main)
		if w.calls || !w.main {
			chargeEachRun(t.Root, callWork)
		}
	}
	return w.reads, w.err
}

// list rewrites a sequence of actions. With onMessage, dot is the message.
func (w *rewriter) list(list *parse.ListNode, onMessage bool) {
	if list == nil {
		return
	}
	for _, node := range list.Nodes {
		switch n := node.(type) {
		case *parse.ActionNode:
			w.pipe(n.Pipe, onMessage)
			if len(n.Pipe.Decl) == 0 {
				n.Pipe.Cmds = append(n.Pipe.Cmds, call(printHook, n.Pos))
			}
		case *parse.IfNode:
			w.branch(&n.BranchNode, onMessage, onMessage)
		case *parse.WithNode:
			w.branch(&n.BranchNode, onMessage, false)
		case *parse.RangeNode:
			w.branch(&n.BranchNode, onMessage, false)
			chargeEachRun(n.List, turnWork)
		case *parse.TemplateNode:
			w.calls = true
			w.pipe(n.Pipe, onMessage)
		}
	}
}

func (w *rewriter) branch(n *parse.BranchNode, onMessage, bodyOnMessage bool) {
	w.pipe(n.Pipe, onMessage)
	w.list(n.List, bodyOnMessage)
	w.list(n.ElseList, onMessage)
}

func (w *rewriter) pipe(pipe *parse.PipeNode, onMessage bool) {
	if pipe == nil {
		return
	}
	var commands []*parse.CommandNode
	for i, command := range pipe.Cmds {
		for _, operand := range command.Args {
			w.operand(operand, onMessage)
		}
		commands = append(commands, command)
		if i > 0 || len(command.Args) > 1 {
			commands = append(commands, call(resultHook, command.Pos))
		}
	}
	pipe.Cmds = commands
}

func (w *rewriter) operand(node parse.Node, onMessage bool) {
	switch n := node.(type) {
	case *parse.PipeNode:
		w.pipe(n, onMessage)
	case *parse.ChainNode:
		w.operand(n.Node, onMessage)
		w.fields(n.Field, false)
	case *parse.FieldNode:
		w.fields(n.Ident, onMessage)
	case *parse.VariableNode:
		w.fields(n.Ident[1:], w.main && n.Ident[0] == "$")
	}
}

func (w *rewriter) fields(names []string, ofMessage bool) {
	switch {
	case len(names) == 0:
	case ofMessage && !slices.Contains(messageFields, names[0]):
		w.err = fmt.Errorf("a message has no .%s: use .Topic, .Text, .JSON, .Headers or .Time", names[0])
	case names[0] != "JSON":
	case len(names) == 1:
		w.whole = true
	case !slices.Contains(w.keys, names[1]):
		w.keys = append(w.keys, names[1])
	}
}

// chargeEachRun makes each run of list cost its length, and least more.
func chargeEachRun(list *parse.ListNode, least int) {
	work := least + len(list.String())
	command := call(repeatHook, list.Pos)
	command.Args = append(command.Args, &parse.NumberNode{NodeType: parse.NodeNumber, IsInt: true, Int64: int64(work), Text: strconv.Itoa(work)})
	pipe := &parse.PipeNode{NodeType: parse.NodePipe, Cmds: []*parse.CommandNode{command}}
	list.Nodes = slices.Insert(list.Nodes, 0, parse.Node(&parse.ActionNode{NodeType: parse.NodeAction, Pos: list.Pos, Pipe: pipe}))
}

func call(hook string, at parse.Pos) *parse.CommandNode {
	return &parse.CommandNode{NodeType: parse.NodeCommand, Pos: at, Args: []parse.Node{parse.NewIdentifier(hook).SetPos(at)}}
}
