// The API reference at /docs, by Swagger UI. Its requests carry the token that the page has stored.

import { takeTokenFromAddress, token } from "./token.js";

const bearer = (await takeTokenFromAddress()) ?? token.get();
const reference = SwaggerUIBundle({
  url: "openapi.json",
  dom_id: "#reference",
  deepLinking: true,
  defaultModelsExpandDepth: 0,
  onComplete: () => bearer && reference.preauthorizeApiKey("token", bearer),
});
