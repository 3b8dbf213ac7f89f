package broker

import (
	"bytes"
	"encoding/json"
	"encoding/xml"
	"errors"
	"io"
	"net/http"
	"slices"
	"strconv"
	"strings"

	"github.com/weirproject/weir/pkg/internal/wire/jsonstring"
	"github.com/weirproject/weir/pkg/internal/wire/media"
	"github.com/weirproject/weir/pkg/internal/wire/sign"
)

const (
	formType = "application/x-www-form-urlencoded"
	// maxDepth is how deep in an XML document a field can be. It is json.Valid's limit for JSON.
	maxDepth = 10000
)

// A fieldEditor returns the new value for the string at a path in a document.
type fieldEditor func(path []string, value string) string

func mediaType(h http.Header) string { return media.Type(h.Get("Content-Type")) }

// matching edits the fields that patterns name. A pattern is a path with dots,
// in which * is any one key or index, and a leading ** any number of them.
func matching(patterns []string, change func(string) string) fieldEditor {
	var split [][]string
	for _, pattern := range patterns {
		split = append(split, strings.Split(pattern, "."))
	}
	return func(path []string, value string) string {
		for _, pattern := range split {
			tail := path
			if pattern[0] == "**" {
				pattern = pattern[1:]
				tail = path[max(0, len(path)-len(pattern)):]
			}
			// Many servers ignore the case of keys.
			if slices.EqualFunc(pattern, tail, func(p, key string) bool { return p == "*" || strings.EqualFold(p, key) }) {
				return change(value)
			}
		}
		return value
	}
}

// splice collects replacements in a document, and leaves all else as it was.
type splice struct {
	doc, out []byte
	done     int64
}

func (s *splice) replace(start, end int64, text []byte) {
	s.out = append(append(s.out, s.doc[s.done:start]...), text...)
	s.done = end
}

func (s *splice) result() (edited []byte, changed bool) {
	if s.done == 0 {
		return s.doc, false
	}
	return append(s.out, s.doc[s.done:]...), true
}

// editJSON edits the strings of a document, up to its first error.
func editJSON(doc []byte, edit fieldEditor) (edited []byte, changed bool) {
	var path []string
	var indexes []int // in each list on the path, and -1 for an object
	s, done := splice{doc: doc}, 0
	for field := range jsonstring.All(validStart(doc)) {
		for _, c := range doc[done:field.From] {
			switch last := len(path) - 1; {
			case c == '{':
				path, indexes = append(path, ""), append(indexes, -1)
			case c == '[':
				path, indexes = append(path, "0"), append(indexes, 0)
			case c == '}' || c == ']':
				path, indexes = path[:last], indexes[:last]
			case c == ',' && indexes[last] >= 0:
				indexes[last]++
				path[last] = strconv.Itoa(indexes[last])
			}
		}
		done = field.To
		text := string(jsonstring.Unescape(nil, doc[field.From:field.To]))
		if field.Key {
			path[len(path)-1] = text
		} else if value := edit(path, text); value != text {
			s.replace(int64(field.From), int64(field.To), []byte(jsonstring.Escape(value)))
		}
	}
	return s.result()
}

// validStart returns a series of JSON values up to its first error.
func validStart(doc []byte) []byte {
	if json.Valid(doc) {
		return doc
	}
	var value json.RawMessage
	for decoder := json.NewDecoder(bytes.NewReader(doc)); ; {
		start := decoder.InputOffset()
		if err := decoder.Decode(&value); errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
			return doc
		} else if err != nil {
			// A decoder's own offsets leave out the blanks between values.
			if syntax, ok := errors.AsType[*json.SyntaxError](json.Unmarshal(doc[start:], &value)); ok {
				start += syntax.Offset - 1
			}
			return doc[:start]
		}
	}
}

// editXML edits the text of elements.
func editXML(doc []byte, edit fieldEditor) (edited []byte, ok bool) {
	var path []string
	s := splice{doc: doc}
	decoder := xml.NewDecoder(bytes.NewReader(doc))
	for len(path) <= maxDepth {
		start := decoder.InputOffset()
		token, err := decoder.Token()
		if err != nil {
			edited, _ = s.result()
			return edited, errors.Is(err, io.EOF)
		}
		switch token := token.(type) {
		case xml.StartElement:
			path = append(path, token.Name.Local)
		case xml.EndElement:
			path = path[:len(path)-1]
		case xml.CharData:
			if text := string(bytes.TrimSpace(token)); text != "" {
				if value := edit(path, text); value != text {
					var escaped bytes.Buffer
					xml.Escape(&escaped, []byte(value))
					s.replace(start, decoder.InputOffset(), escaped.Bytes())
				}
			}
		}
	}
	return nil, false
}

// editDocument edits a reply, and reports whether all of it could be read.
func editDocument(doc []byte, mediaType string, edit fieldEditor) (edited []byte, ok bool) {
	switch trimmed := bytes.TrimSpace(doc); {
	case len(trimmed) == 0:
		return doc, true
	case (trimmed[0] == '{' || trimmed[0] == '[') && json.Valid(doc):
		edited, _ = editJSON(doc, edit)
		return edited, true
	case trimmed[0] == '<' && mediaType != "text/html":
		return editXML(doc, edit)
	case mediaType == formType:
		params := sign.ParseParams(string(doc))
		for i, p := range params {
			params[i].Set(edit([]string{p.Name}, p.Value))
		}
		return []byte(params.String()), true
	}
	return nil, false
}

// jsonScalars returns the string or the number at a path with dots, if there is one.
func jsonScalars(doc []byte, path string) []string {
	var value any
	decoder := json.NewDecoder(bytes.NewReader(doc))
	if decoder.UseNumber(); decoder.Decode(&value) != nil {
		return nil
	}
	for key := range strings.SplitSeq(path, ".") {
		object, _ := value.(map[string]any)
		value = object[key]
	}
	switch value := value.(type) {
	case string:
		return []string{value}
	case json.Number:
		return []string{value.String()}
	}
	return nil
}
