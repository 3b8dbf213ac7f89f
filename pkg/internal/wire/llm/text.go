package llm

import (
	"bytes"
	"slices"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/weirproject/weir/pkg/internal/wire/jsonstring"
)

// Role says what a string in a request or a reply is. The zero Role is plain text.
type Role struct {
	// Signed text is the model's reasoning, which the provider checks when it comes back.
	Signed bool
	// JSON text is a tool call's arguments.
	JSON bool
	// Piece marks text that a later event may continue.
	Piece bool
	// File marks a field that can hold an attachment in base64.
	File bool
}

// signedPaths start the paths of signed text.
var signedPaths = []string{
	// in requests
	"messages.content.thinking", "messages.content.signature", "messages.content.reasoningContent", "messages.thinking_blocks",
	"messages.reasoning_details", "input.encrypted_content", "contents.parts.thoughtSignature",
	// in replies
	"content.thinking", "content_block.thinking", "delta.thinking", "output.message.content.reasoningContent", "delta.reasoningContent",
	"choices.message.thinking_blocks", "choices.delta.thinking_blocks", "choices.message.reasoning_details", "choices.delta.reasoning_details",
}

var roles = map[string]Role{
	"messages.tool_calls.function.arguments":        {JSON: true},
	"messages.function_call.arguments":              {JSON: true},
	"choices.message.tool_calls.function.arguments": {JSON: true},
	"choices.message.function_call.arguments":       {JSON: true},
	"input.arguments":                               {JSON: true},
	"output.arguments":                              {JSON: true},
	"response.output.arguments":                     {JSON: true},
	"item.arguments":                                {JSON: true},
	"arguments":                                     {JSON: true},

	"delta.partial_json":                          {Piece: true, JSON: true},
	"delta.toolUse.input":                         {Piece: true, JSON: true},
	"contentBlockDelta.delta.toolUse.input":       {Piece: true, JSON: true},
	"choices.delta.tool_calls.function.arguments": {Piece: true, JSON: true},
	"choices.delta.function_call.arguments":       {Piece: true, JSON: true},

	"delta.text":                            {Piece: true},
	"contentBlockDelta.delta.text":          {Piece: true},
	"choices.delta.content":                 {Piece: true},
	"choices.delta.tool_calls.custom.input": {Piece: true},
	"choices.text":                          {Piece: true},
	"candidates.content.parts.text":         {Piece: true},
	"generation":                            {Piece: true},
	"outputText":                            {Piece: true},
	"candidates.content.parts.functionCall.partialArgs.stringValue": {Piece: true},
}

// fileKeys end the paths of attachments.
var fileKeys = []string{
	".source.data", ".source.bytes", ".inlineData.data", ".inline_data.data", ".input_audio.data", ".file_data", ".image_url", ".image_url.url",
}

// RoleOf returns the role of one of a document's strings.
func RoleOf(doc []byte, s *jsonstring.String) Role {
	const longest = 100 // of the paths above
	if s.Key {
		return Role{}
	}
	if len(s.Path) <= longest {
		if role, ok := roles[string(s.Path)]; ok {
			return role
		}
	}
	if string(s.Path) == "delta" { // of any kind, in OpenAI's Responses
		return Role{Piece: true, JSON: strings.Contains(gjson.GetBytes(doc, "type").Str, "_arguments")}
	}
	return Role{
		Signed: slices.ContainsFunc(signedPaths, func(path string) bool { return bytes.HasPrefix(s.Path, []byte(path)) }),
		File:   slices.ContainsFunc(fileKeys, func(key string) bool { return bytes.HasSuffix(s.Path, []byte(key)) }),
	}
}

// Sequence names the text that a piece belongs to, among those that a reply interleaves.
func Sequence(doc []byte, s *jsonstring.String) string {
	name := string(s.Path)
	for _, at := range s.Objects {
		for _, index := range gjson.GetManyBytes(doc[at:], "index", "contentBlockIndex", "item_id", "output_index", "content_index") {
			name += " " + index.Raw
		}
	}
	return name
}
