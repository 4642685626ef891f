interactions:
- request:
    body: '{"model":"smol","stream":true,"messages":[{"role":"user","content":"Say
      hello."}],"max_tokens":12,"temperature":0}'
    headers:
      accept:
      - application/json
      accept-encoding:
      - gzip, deflate, br
      connection:
      - keep-alive
      content-length:
      - '114'
      content-type:
      - application/json
      host:
      - 127.0.0.1:11434
      user-agent:
      - OpenAI/Python 3.76.1
      x-stainless-arch:
      - x64
      x-stainless-async:
      - 'false'
      x-stainless-lang:
      - python
      x-stainless-os:
      - Linux
      x-stainless-package-version:
      - 3.76.1
      x-stainless-read-timeout:
      - '600'
      x-stainless-retry-count:
      - '0'
      x-stainless-runtime:
      - CPython
      x-stainless-runtime-version:
      - 3.11.7
    method: POST
    uri: http://127.0.0.1:11434/v1/chat/completions
  response:
    body:
      string: 'data: {"id":"chatcmpl-400","object":"chat.completion.chunk","created":1798183073,"model":"smol","system_fingerprint":"fp_ollama","choices":[{"index":0,"delta":{"role":"assistant","content":"Hello"},"finish_reason":null}]}


        data: {"id":"chatcmpl-400","object":"chat.completion.chunk","created":1798183073,"model":"smol","system_fingerprint":"fp_ollama","choices":[{"index":0,"delta":{"role":"assistant","content":"!"},"finish_reason":null}]}


        data: {"id":"chatcmpl-400","object":"chat.completion.chunk","created":1798183073,"model":"smol","system_fingerprint":"fp_ollama","choices":[{"index":0,"delta":{"role":"assistant","content":"
        How"},"finish_reason":null}]}


        data: {"id":"chatcmpl-400","object":"chat.completion.chunk","created":1798183073,"model":"smol","system_fingerprint":"fp_ollama","choices":[{"index":0,"delta":{"role":"assistant","content":"
        can"},"finish_reason":null}]}


        data: {"id":"chatcmpl-400","object":"chat.completion.chunk","created":1798183073,"model":"smol","system_fingerprint":"fp_ollama","choices":[{"index":0,"delta":{"role":"assistant","content":"
        I"},"finish_reason":null}]}


        data: {"id":"chatcmpl-400","object":"chat.completion.chunk","created":1798183073,"model":"smol","system_fingerprint":"fp_ollama","choices":[{"index":0,"delta":{"role":"assistant","content":"
        help"},"finish_reason":null}]}


        data: {"id":"chatcmpl-400","object":"chat.completion.chunk","created":1798183073,"model":"smol","system_fingerprint":"fp_ollama","choices":[{"index":0,"delta":{"role":"assistant","content":"
        you"},"finish_reason":null}]}


        data: {"id":"chatcmpl-400","object":"chat.completion.chunk","created":1798183073,"model":"smol","system_fingerprint":"fp_ollama","choices":[{"index":0,"delta":{"role":"assistant","content":"
        today"},"finish_reason":null}]}


        data: {"id":"chatcmpl-400","object":"chat.completion.chunk","created":1798183073,"model":"smol","system_fingerprint":"fp_ollama","choices":[{"index":0,"delta":{"role":"assistant","content":"?"},"finish_reason":null}]}


        data: {"id":"chatcmpl-400","object":"chat.completion.chunk","created":1798183073,"model":"smol","system_fingerprint":"fp_ollama","choices":[{"index":0,"delta":{"role":"assistant","content":""},"finish_reason":"stop"}]}


        data: [DONE]


        '
    headers:
      content-type:
      - text/event-stream
      date:
      - Fri, 25 Dec 2026 07:17:53 GMT
      transfer-encoding:
      - chunked
    status:
      code: 200
      message: OK
version: 1
