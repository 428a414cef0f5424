# Answers from the documents that the pipeline `index` was given.
components:
  retriever:
    type: haystack.components.retrievers.in_memory.bm25_retriever.InMemoryBM25Retriever
    init_parameters:
      document_store:
        type: haystack.document_stores.in_memory.document_store.InMemoryDocumentStore
        init_parameters: {index: manual}
  prompt:
    type: haystack.components.builders.chat_prompt_builder.ChatPromptBuilder
    init_parameters:
      required_variables: [documents, question]
      template: |
        {% message role="system" %}{% for document in documents %}{{ document.content }} {% endfor %}{% endmessage %}
        {% message role="user" %}{{ question }}{% endmessage %}
  llm:
    type: haystack.components.generators.chat.openai.OpenAIChatGenerator
    init_parameters: {model: manual}
  answers:
    type: haystack.components.builders.answer_builder.AnswerBuilder
    init_parameters: {pattern: "Answer: (.*)"}

connections:
  - {sender: retriever.documents, receiver: prompt.documents}
  - {sender: retriever.documents, receiver: answers.documents}
  - {sender: prompt.prompt, receiver: llm.messages}
  - {sender: llm.replies, receiver: answers.replies}

inputs:
  question: [retriever.query, prompt.question, answers.query]
  top_k: retriever.top_k

# The reply and the documents each appear more than once in the result.
outputs:
  documents: retriever.documents
  prompt: prompt.prompt
  replies: llm.replies
  answers: answers.answers
