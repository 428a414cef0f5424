components:
  prompt:
    type: haystack.components.builders.chat_prompt_builder.ChatPromptBuilder
    init_parameters:
      required_variables: [query, conversation]
      template: |
        {% message role="system" %}{{ query }}{% endmessage %}
        {% message role="user" %}{{ conversation | tojson }}{% endmessage %}
  llm:
    type: haystack.components.generators.chat.openai.OpenAIChatGenerator
    init_parameters: {model: guide}

connections:
  - {sender: prompt.prompt, receiver: llm.messages}

inputs:
  query: prompt.query
  conversation: prompt.conversation

outputs:
  replies: llm.replies
